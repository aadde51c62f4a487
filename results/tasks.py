"""A multi-task policy's success on each task, as a table and a chart."""

from pathlib import Path

from rollforge.common.io.files import replacing, write_text
from rollforge.envs.base import EnvSpec
from rollforge.results.tables import as_text


def write_task_report(folder: Path, scores: dict[str, float], spec: EnvSpec) -> None:
    """Write `tasks.md` and `tasks.png`, if the scores have successes by task."""
    if not (spec.tasks and f"eval_success/{spec.tasks[0]}" in scores):
        return
    from matplotlib.figure import Figure

    groups = {"training": spec.tasks[: spec.training_tasks], "held out": spec.tasks[spec.training_tasks :]}
    lines = [f"# Success by task\n\nOn {as_text(spec.task_origin)}.\n\n![Chart](tasks.png)\n"]
    lines += ["| task | group | success |", "|---|---|---|"]
    figure = Figure(figsize=(6.4, 1.6 + 0.17 * len(spec.tasks)), layout="constrained")
    axes, labels = figure.add_subplot(xlim=(0, 1), xlabel="success"), list[str]()
    for group, names in groups.items():
        if ranked := sorted(((scores[f"eval_success/{name}"], name) for name in names), reverse=True):
            values = [value for value, _ in ranked]
            mean = sum(values) / len(values)
            lines += [f"| **mean** | {group} | **{mean:.1%}** |"]
            lines += [f"| {as_text(name)} | {group} | {value:.1%} |" for value, name in ranked]
            axes.barh(range(len(labels), len(labels) + len(values)), values, label=f"{group}: {mean:.1%}")
            labels += [name for _, name in ranked]
    axes.set_yticks(range(len(labels)), labels, fontsize=8, parse_math=False)
    axes.set_ylim(len(labels) - 0.3, -0.7)
    axes.set_title(f"On {spec.task_origin}", fontsize=10, parse_math=False)
    figure.legend(loc="outside lower center", ncols=2)
    write_text(folder / "tasks.md", "\n".join(lines) + "\n")
    with replacing(folder / "tasks.png") as file:
        figure.savefig(file, format="png", dpi=110)
