"""The Processing tools, each of which runs one `geodamage` command."""

from __future__ import annotations

import html
import itertools
import shlex
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qgis import core, utils

from .arguments import Form
from .child import run
from .forms import fields_for, label_of, offered
from .open_layers import current_assessment, files_closed
from .results import Result, load_on_completion

if TYPE_CHECKING:
    from .provider import Provider


@dataclass(frozen=True)
class Job:
    """What QGIS adds to a command. Its parameters come from the command itself."""

    command: str
    title: str
    results: tuple[Result, ...]
    main: tuple[str, ...] = ()
    """The options to show beside the inputs. The others are folded away."""
    makes_folder: bool = True
    """False if it writes into the folder of an assessment."""


_ASSESSMENT = (
    Result("buildings.gpkg", "Buildings"),
    Result("parcels.gpkg", "Parcels"),
    Result("photos.gpkg", "Photos"),
    Result("flood.tif", "Flood"),
    Result("map.html", "Web map"),
)
JOBS = (
    Job("infer", "Assess damage", _ASSESSMENT, ("event_date", "overwrite")),
    Job("update", "Update", _ASSESSMENT, makes_folder=False),
    Job(
        "crop",
        "Cut chips",
        (Result("manifest.gpkg", "Chips"), Result("tiles.gpkg", "Tiles")),
        ("size", "label_field", "split", "grid", "overwrite"),
    ),
    Job(
        "report",
        "Report",
        (Result("report.html", "Report"),),
        ("name_field", "scale", "incident", "agency", "author", "overwrite"),
        makes_folder=False,
    ),
    Job(
        "spread",
        "Fire spread",
        (
            Result("buildings.gpkg", "Buildings reached"),
            Result("perimeters.gpkg", "Perimeters"),
            Result("burn-probability.tif", "Burn probability"),
            Result("map.html", "Web map"),
        ),
        ("wind_speed", "wind_from", "overwrite"),
    ),
)


class Tool(core.QgsProcessingAlgorithm):
    def __init__(self, job: Job, provider: Provider) -> None:
        super().__init__()
        self.job = job
        self.owner = provider
        self.installation = provider.installation
        commands = self.installation.commands if self.installation else {}
        self.command = commands.get(job.command)

    def name(self) -> str:
        return self.job.command

    def displayName(self) -> str:
        return self.job.title

    def createInstance(self) -> Tool:
        return Tool(self.job, self.owner)

    def canExecute(self) -> tuple[bool, str]:
        if self.command:
            return True, ""
        return False, self.owner.problem or f"This geodamage has no {self.job.command}; upgrade it."

    def shortHelpString(self) -> str:
        if not self.command:
            return html.escape(self.canExecute()[1])
        entries = [
            f"<b>{html.escape(label_of(each))}</b>: {html.escape(each.help)}"
            for each in offered(self.command.parameters)
            if each.help
        ]
        paragraphs = [html.escape(" ".join(p.split())) for p in self.command.help.split("\n\n")]
        return "\n".join([*paragraphs, *entries])

    def initAlgorithm(self, _configuration: Any = None) -> None:
        if not self.command:
            return
        for field in fields_for(self.command.parameters, self.job.main, self.job.makes_folder):
            if field.name() == "ASSESSMENT" and utils.iface:
                folder = current_assessment(utils.iface.activeLayer())
                field.setGuiDefaultValueOverride(str(folder) if folder else None)
            self.addParameter(field)
        if not self.job.makes_folder:
            self.addOutput(core.QgsProcessingOutputFolder("OUTPUT", "Output folder"))
        for result in self.job.results:
            self.addOutput(result.output())

    def processAlgorithm(
        self,
        values: dict[str, Any],
        context: core.QgsProcessingContext,
        feedback: core.QgsProcessingFeedback,
    ) -> dict[str, str]:
        if not self.command:
            raise core.QgsProcessingException(self.canExecute()[1])
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="geodamage-")))
            form = Form(self, values, context, scratch)
            options, positional = form.arguments(self.command.parameters)
            folder = self._output(values, context, positional, feedback)
            if folder:
                options.append(f"--output={folder}")
            else:
                folder = Path(self.parameterAsString(values, "ASSESSMENT", context)).resolve()
            if self.job.command == "update" or (self.job.makes_folder and "--overwrite" in options):
                stack.enter_context(files_closed(context.project(), folder, self.owner.main_thread))
            arguments = [self.job.command, *options, "--", *positional]
            # The log is often shared, and a URL's query may hold a key.
            shown = [text.partition("?")[0] for text in arguments]
            feedback.pushCommandInfo(shlex.join(["geodamage", *shown]))
            run([self.installation.program, "--progress=json", *arguments], feedback)
        written = [result for result in self.job.results if (folder / result.file).exists()]
        self.owner.main_thread.call(lambda: load_on_completion(written, folder, context))
        return {"OUTPUT": str(folder), **{each.key: each.source(folder) for each in written}}

    def _output(
        self,
        values: dict[str, Any],
        context: core.QgsProcessingContext,
        positional: list[str],
        feedback: core.QgsProcessingFeedback,
    ) -> Path | None:
        """Return the folder to write to, or None if the command writes into the assessment."""
        if not self.parameterDefinition("OUTPUT"):
            return None
        text = self.parameterAsString(values, "OUTPUT", context)
        if not text:
            return None
        folder = Path(text).resolve()
        temporary = Path(core.QgsProcessingUtils.tempFolder()).resolve()
        if self.job.command == "infer" and temporary in folder.parents:
            folder = _lasting_folder(context.project(), positional[0])
            feedback.pushInfo(f"An assessment holds people's work, so it is kept in {folder}.")
        return folder


def _lasting_folder(project: core.QgsProject | None, raster: str) -> Path:
    """Return the first free folder for an assessment. A cancelled run gets the same one again."""
    home = Path(project.homePath()) if project and project.homePath() else Path.home()
    stem = f"{Path(raster.partition('?')[0]).stem}-assessment"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(home / name for name in names if not (home / name).exists())
