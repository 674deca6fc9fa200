# SliceNet, for stacks of thick slices and cines as images, in the whole field of view and at any rotation.
model:
  class_path: kaleido.VolumetricSegModule
  init_args:
    network:
      class_path: kaleido.SliceNet
    optimizer:
      class_path: kaleido.training.muon.Muon
      init_args: {lr: 0.003, weight_decay: 0.05}
data:
  class_path: kaleido.VolumeDataModule
  init_args:
    batch_size: 8
    augmentation:
      class_path: kaleido.data.slabs.RandomSlabs
adapt:
  validations: 10
trainer:
  check_val_every_n_epoch: 20
