"""What DICOM headers say about cases: which folders are one heart study, and whose scan each is."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kaleido.core.case import Case
from kaleido.core.errors import DataError, first_few
from kaleido.io.dicom import Stack, glance, selected, stacks_in
from kaleido.io.dicom_planes import Contents
from kaleido.io.files import case_name, entries, folders_under, is_dicom_file

_NOBODY = re.compile(r"(de-?identified|anon(ym\w*)?|unknown|none|n/?a|removed|patient|id|x+|0+|\W*)", re.IGNORECASE)


def identified(case: Case, with_side: bool = True) -> tuple[Case, str | None]:
    """The case with the visit and side of its headers, unless it has its own, and the patient that they name."""
    named = re.match(r"study ([^,]+)", case.series or "")
    study = named[1] if named else None
    if not (sample := glance(case.images[0], study)):
        return case, None
    series = sample[0].series
    sides = {plane.series.side for held in sample for plane in held.planes if not plane.is_planning}
    side = sides.pop() if len(sides) == 1 and with_side and not case.series and not _is_gated(sample) else None
    patient = None if _NOBODY.fullmatch(series.patient) else series.patient
    return replace(case, visit=case.visit or series.date, side=case.side or side), patient


def one_file_a_scan(scans: Sequence[Path]) -> list[Path]:
    """Any DICOM file stands for its whole series, so ``*.dcm`` must not give a case for each."""
    folders = defaultdict(list)
    for file in filter(is_dicom_file, scans):
        folders[file.parent].append(file)
    kept = [path for path in scans if path not in folders.get(path.parent, ())]
    for folder, files in folders.items():
        stacks = stacks_in(files) if len(files) > 1 else []
        if len(folders) > 1 and len(stacks) == 1 and stacks[0].is_cine_slice:  # its study may have the other slices
            kept.append(folder)
        else:
            kept += dict.fromkeys(stack.first.file for stack in stacks) or files[:1]
    return kept


def as_studies(cases: Sequence[Case], given: Sequence[Path], choice: str | None) -> tuple[list[Case], list[str]]:
    """One case for the folders of a heart study. Each volume stays a case. Also returns notes on what is left out."""
    samples = {case: glance(case.images[0]) for case in cases if case.images[0].is_dir() and not case.labels}
    roots = {path.absolute() for path in given}
    copies = Counter(sample[0].planes[0].identity for sample in samples.values() if sample and sample[0].planes)
    studies = defaultdict(list)
    for case, sample in samples.items():
        if sample:
            folder, first = case.images[0].absolute(), sample[0]
            is_copy = first.planes and copies[first.planes[0].identity] > 1
            root = folder.parent if is_copy else next(filter(roots.__contains__, folder.parents), folder.parent)
            studies[root, first.series.patient, first.series.study].append(case)
    changed: dict[Case, list[Case]] = {}
    left_out = []
    for (_, patient, study), folders in studies.items():
        gated = [case for case in folders if _is_gated(samples[case])]
        if len(folders) > 1 and study and _is_one_heart(gated):
            top = Path(os.path.commonpath([case.images[0].absolute() for case in folders]))
            shares_top = any(
                top in others[0].images[0].absolute().parents for others in studies.values() if others != folders
            )
            name = re.sub(r"[^\w.-]", "_", patient) or folders[0].id if shares_top else case_name(top)
            top = next(
                (path for path in folders[0].images[0].parents if path.absolute() == top), top
            )  # as it was given
            changed |= dict.fromkeys(folders, [])  # noqa: RUF024
            series = ", ".join([f"study {study}", *([] if choice else _only_those_given(folders, top, study, roots))])
            changed[folders[0]] = [Case(name, name, (top,), split=folders[0].split, series=series)]
        elif len(folders) > 1 and (wanted := [case for case in folders if _is_wanted(case, samples[case], choice)]):
            left_out += [case for case in folders if case not in wanted]
    notes = []
    if left_out:
        names = first_few([str(case.images[0]) for case in left_out])
        notes.append(
            f"Left out {names}, which {f'--series {choice} does not name' if choice else 'hold no anatomical stack'}."
        )
    return [new for case in cases if case not in left_out for new in changed.get(case, [case])], notes


def _only_those_given(folders: Sequence[Case], top: Path, study: str, given: set[Path]) -> list[str]:
    """What names the series in ``folders``, if the study under ``top`` has others that the user left out."""
    own = {case.images[0].absolute() for case in folders}
    others = (path for path in folders_under(top.absolute()) if not (own | given) & {path, *path.parents})
    if not any(glance(path, study) for path in others if any(map(is_dicom_file, entries(path)))):
        return []
    uids = {plane.series.uid for case in folders for stack in _stacks(case) for plane in stack.planes}
    return sorted(uids if len(uids) > 1 else {path.name for path in own})


def _is_gated(sample: Sequence[Contents]) -> bool:
    return any(plane.order_in_time > (0, 1) for held in sample for plane in held.planes)


def _is_one_heart(gated: Sequence[Case]) -> bool:
    """Several whole stacks of cines under one study's number may be patients whom an anonymiser gave the same."""
    if len(gated) == 1:
        return any(stack.is_cine for stack in _stacks(gated[0]))
    return any(stack.is_cine_slice for case in gated for stack in _stacks(case))


def _is_wanted(case: Case, sample: Sequence[Contents], choice: str | None) -> bool:
    if choice:
        return bool(selected(_stacks(case), choice))
    planes = [plane for held in sample for plane in held.planes]
    is_image = any(held.problem and "mosaic" in held.problem for held in sample)
    return is_image or any(not plane.is_planning and plane.component != "phase" for plane in planes)


def _stacks(case: Case) -> list[Stack]:
    with suppress(DataError):  # reported when the case is read
        return stacks_in(filter(is_dicom_file, entries(case.images[0])))
    return []
