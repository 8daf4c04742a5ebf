"""Combine finished runs into one run that averages their probabilities."""

from collections.abc import Iterable, Sequence
from filecmp import cmpfiles
from pathlib import Path

import numpy as np

from hypergraph_ar.config import format_option_value
from hypergraph_ar.errors import InputError
from hypergraph_ar.models.registry import build_config
from hypergraph_ar.runs import directory as files
from hypergraph_ar.runs.directory import RunDirectory, RunLike, to_directory
from hypergraph_ar.runs.run import Run, load_saved_config
from hypergraph_ar.runs.schema import FORMAT, SplitClips, SplitMetadata
from hypergraph_ar.runs.scores import Scores
from hypergraph_ar.utils.io import write_bytes

# These depend on the data or the machine, so a member's display name omits them.
_UNLISTED_OPTIONS = {"protocol", "validation", "coords", "mirror", "seed", "device"}


def fuse(runs: Iterable[RunLike], out: str | Path) -> Run:
    """Copy ``runs`` into ``out``, as the members of a run that averages their probabilities.

    The runs need the same classes, joints and held-out clips, which are joined by id. A fused run
    in ``runs`` is replaced by its members.
    """
    runs = [runs] if isinstance(runs, str | Path | RunDirectory | Run) else runs
    sources = [to_directory(run) for run in runs]
    for source in sources:
        source.check_finished()
    # Loading verifies each member's weights before anything is written.
    members = [Run(run, "cpu").directory for source in sources for run in source.member_runs]
    _check_compatible(members)
    output, first = RunDirectory(out), members[0]
    _check_no_overwrite(output, members)
    scores = _average_scores([member.held_out_scores for member in members])
    config = first.config.with_options(model=" + ".join(map(_format_name, members)), init=None)
    train_rows = dict.fromkeys(row for member in members for row in member.split.train.to_rows())
    split = SplitMetadata(train=SplitClips.from_rows([*train_rows]), held_out=first.split.held_out)
    training = {"clips": len(train_rows)} | {
        name: sum(member.metrics["train"][name] for member in members)
        for name in ("parameters", "seconds")
    }
    with output.acquire_lock():
        _check_no_overwrite(output, members)
        for index, member in enumerate(members):
            if not output.get_member(index).is_finished:
                _copy_run(member, output.get_member(index))
        output.write_json(files.SPLIT, split.model_dump())
        with output.wrap_write_errors(files.SCORES) as file:
            scores.save(file)
        metrics = {first.evaluation_split: scores.metrics(), "train": training}
        output.write_json(files.METRICS, metrics)
        # A fusion cannot be resumed, so run.json, which marks a run as started, is written last.
        changes = {"format": FORMAT, "config": config, "members": len(members)}
        metadata = first.metadata.model_copy(update=changes)
        output.write_json(files.METADATA, metadata.model_dump(mode="json"))
    return Run(output.path)


def _check_compatible(members: Sequence[RunDirectory]) -> None:
    if len(members) < 2:
        raise InputError(f"A fusion needs two or more runs, got {len(members)}.")
    paths = [member.path.resolve() for member in members]
    if duplicates := [path for path in paths if paths.count(path) > 1]:
        raise InputError(f"{duplicates[0]} is given twice. Pass it once.")
    for member in members[1:]:
        actual, expected = (
            {
                "classes": run.classes,
                "joints": (run.layout.joints, run.config.coords),
                "held-out clips": (run.evaluation_split, sorted(run.split.held_out.to_rows())),
            }
            for run in (member, members[0])
        )
        if mismatches := [key for key in actual if actual[key] != expected[key]]:
            raise InputError(
                f"{member.path} and {members[0].path} have different {mismatches[0]}, so they "
                "cannot be fused. Train them with the same data, protocol and validation."
            )


def _check_no_overwrite(output: RunDirectory, members: Sequence[RunDirectory]) -> None:
    """Raise ``InputError`` unless the files in ``output`` are copies of these members' files."""
    if output.is_started:
        raise InputError(f"{output.path} already contains a run. Choose another --out.")
    targets = [output.get_member(index) for index in range(len(members))]
    if not all(target.is_finished for target in targets):
        output.check_no_overwrite()
    for member, target in zip(members, targets, strict=True):
        existing = [name for name in files.FILES if (target.path / name).exists()]
        if cmpfiles(member.path, target.path, existing, shallow=False)[0] != existing:
            raise InputError(f"The fusion would overwrite {target.path}. Choose another --out.")


def _copy_run(source: RunDirectory, target: RunDirectory) -> None:
    target.path.mkdir(parents=True, exist_ok=True)
    for name in files.FILES:
        if (source.path / name).exists():
            with target.wrap_write_errors(name) as file:
                write_bytes(file, (source.path / name).read_bytes())


def _average_scores(members: Sequence[Scores]) -> Scores:
    first, aligned = members[0], []
    for scores in members:
        rows_by_id = dict(zip(scores.ids, scores.probabilities, strict=True))
        aligned.append([rows_by_id[clip_id] for clip_id in first.ids])
    return Scores(first.classes, first.ids, first.labels, np.mean(aligned, 0))


def _format_name(run: RunDirectory) -> str:
    """Format the run's model and the options that differ from that model's defaults."""
    config = load_saved_config(run)
    required = {n: v for n, v in config if type(config).model_fields[n].is_required()}
    defaults = dict(build_config({"model": config.model, **required}))
    return config.model + "".join(
        f":{name}={format_option_value(value)}"
        for name, value in config
        if name in required or (name not in _UNLISTED_OPTIONS and value != defaults[name])
    )
