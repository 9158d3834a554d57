"""train, with a subcommand for each family of networks."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from ..common.errors import EdgesmithError, needs_extra
from . import options
from .option_groups import Group, with_groups
from .output import print_table, report
from .scans import UNIT_NAMES

if TYPE_CHECKING:
    from ..models.training.run import TrainedModel
    from ..models.training.task import Recipe
    from ..site_scan.segmentation.train import TrainedPointNet

# Other presets of a family go by their own names, and share its subcommand.
FAMILIES: dict[str, str] = {"rcnx-chip": "rcnx", "rcn2": "rcnx"}
FAMILIES |= dict.fromkeys(("pointnet-chip", "pointnet-plain", "pointnet-thesis"), "pointnet")
PATH_OPTIONS = ("--data", "--output", "-o", "--from", "--test")


class ByNetwork(TyperGroup):
    """Finds a network's subcommand, also where options come before its name."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for place, (before, word) in enumerate(zip(["", *args], args, strict=False)):
            is_network = word in self.commands or word in FAMILIES or word.lower().endswith(".json")
            if is_network and before not in PATH_OPTIONS:
                return super().parse_args(ctx, [word, *args[:place], *args[place + 1 :]])
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        network = args[0]
        family = FAMILIES.get(network, network)
        if network.lower().endswith(".json"):
            from ..models.training.trial_files import family_of

            family = family_of(Path(network))
        if family not in self.commands:
            raise EdgesmithError(
                f"There is no network called {network!r}.",
                f"Choose from: {', '.join(sorted([*self.commands, *FAMILIES]))}, or a .json from tune.",
            )
        return network, self.commands[family], args[1:]


app = typer.Typer()
train = typer.Typer(
    cls=ByNetwork,
    no_args_is_help=True,
    subcommand_metavar="NETWORK [ARGS]...",
    help="Train a network. NETWORK is one of those below, or a .json from tune. "
    "Run the same command again to resume it after an interruption.",
)
app.add_typer(train, name="train")

Output = Annotated[Path, typer.Option("--output", "-o", help="The .keras file to write.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same model.")]
Limit = Annotated[int | None, typer.Option(min=2, help="Use at most this many samples, drawn at random.")]
Size = Annotated[
    str | None, typer.Option(metavar="N|WxH", help="The size that pictures are fitted to.", show_default="32")
]
Flip = Annotated[bool, typer.Option(help="Mirror half of the pictures. Turn it off for text and arrows.")]
Validation = Annotated[
    float | None, typer.Option(help="Share of the training data to hold back.", show_default="0.1")
]
StartFrom = Annotated[
    str | None, typer.Option("--from", metavar="MODEL", help="Fine-tune this model: a file, or zoo:NAME.")
]


# How recordings and logs are read. `tune` takes these too.
Audio = Annotated[
    str | None,
    typer.Option(
        metavar="RECIPE", help="The front end: a preset or a .toml.", show_default="32 log-mel bands"
    ),
]
Seconds = Annotated[float | None, typer.Option(help="What the model hears at once.", show_default="1")]
Speaker = Annotated[
    str | None,
    typer.Option(metavar="REGEX", help="Finds the speaker in a file's path: '_([a-z]+)_' for 7_anna_12.wav."),
]
SeriesTask = Annotated[
    str | None, typer.Option(help="classify, regress or anomaly.", show_default="by the folders or --target")
]
Window = Annotated[
    int | None, typer.Option(help="Readings that the model sees at once.", show_default="up to 128")
]
Stride = Annotated[
    int | None, typer.Option(help="Readings from one run to the next.", show_default="half a window")
]
Columns = Annotated[
    str | None, typer.Option(help="The columns to read, by name or from 1: ax,ay,az.", show_default="all")
]
Target = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of classes or values to learn.")
]


def _data(text: str) -> typer.models.OptionInfo:
    return typer.Option("--data", metavar="DATA", help=text)


def _recipe(
    epochs: Annotated[int, typer.Option(min=1, help="Passes over the data.")] = 30,
    batch_size: Annotated[int | None, typer.Option(min=1, show_default="by the amount of data")] = None,
    learning_rate: Annotated[float | None, typer.Option(show_default="by the length of the run")] = None,
    optimizer: Annotated[
        str | None, typer.Option(help="muon or adam.", show_default="muon, or as tuned")
    ] = None,
    seed: Seed = 0,
) -> "Recipe":
    from ..models.training.task import Recipe

    return Recipe(epochs, batch_size, learning_rate, seed, optimizer)


RecipeOptions = Annotated["Recipe", Group(_recipe)]


@train.command()
@with_groups
def rcnx(
    context: typer.Context,
    data: Annotated[Path, _data("Class folders of pictures, an archive of them, or arrays.")],
    output: Output,
    recipe: RecipeOptions,
    start_from: StartFrom = None,
    size: Size = None,
    validation: Validation = None,
    limit: Limit = None,
    flip: Flip = True,
    plain_head: Annotated[
        bool, typer.Option("--plain-head", help="A dense layer in place of capsules.")
    ] = False,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Pictures: rcnx-chip, rcnx or rcn2.

    rcnx-chip is made for the RT1060. rcnx and rcn2 are the capsule networks as published.
    """
    from ..models.rcnx.train import train_classifier

    trained = train_classifier(
        str(context.info_name),
        data,
        output,
        recipe,
        size=rows_and_columns(size),
        validation=validation,
        limit=limit,
        flip=flip,
        plain_head=plain_head,
        start_from=start_from,
        force=force,
    )
    _report(trained, "pictures", as_json)


@train.command()
@with_groups
def pointnet(
    context: typer.Context,
    data: Annotated[Path, _data("Scenes from `scenes`, labelled clouds, or a folder of those.")],
    output: Output,
    recipe: RecipeOptions,
    start_from: StartFrom = None,
    validation: Validation = None,
    test: Annotated[
        Path | None, typer.Option(help="Test on these scenes or clouds, and train on all of --data.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=2, help="Train on at most this many scenes.")] = None,
    classes: Annotated[
        str | None, typer.Option(help="Name the clouds' codes: ground=2,vegetation=3+4+5,building=6.")
    ] = None,
    voxel: Annotated[
        float, typer.Option(help="The points in a cube of this side, in metres, get one class.")
    ] = 0.1,
    units: Annotated[str | None, typer.Option(help=f"The clouds' unit: {UNIT_NAMES}.")] = None,
    colour: Annotated[bool, typer.Option(help="Also learn from red, green and blue.")] = False,
    normals: Annotated[
        bool, typer.Option(help="Give pointnet-plain or pointnet-thesis estimated normals.")
    ] = False,
    classify: Annotated[
        bool, typer.Option(help="Give one class to a whole slice. Not for pointnet.")
    ] = False,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Point clouds: pointnet, or pointnet-chip, -plain or -thesis.

    pointnet is for the desktop, and pointnet-chip for the RT1060. pointnet-plain also runs there, and reads
    bare coordinates. pointnet-thesis is the network as published.
    """
    with needs_extra("scan"):
        from ..models.pointnet.settings import Settings
        from ..site_scan.segmentation.train import train_pointnet
        from ..site_scan.segmentation.training_data import parse_classes

    preset = str(context.info_name).partition("-")[2] or "context"
    trained = train_pointnet(
        data,
        output,
        Settings(preset, voxel=voxel, colour=colour, normals=normals, classify=classify),
        recipe,
        validation=test or validation,
        classes=parse_classes(classes) if classes else None,
        units=units,
        limit=limit,
        start_from=start_from,
        force=force,
    )
    _report_pointnet(trained, as_json)


@train.command()
@with_groups
def keywords(
    context: typer.Context,
    data: Annotated[Path, _data("One folder of recordings for each class, or an archive of them.")],
    output: Output,
    recipe: RecipeOptions,
    audio: Audio = None,
    seconds: Seconds = None,
    speaker: Speaker = None,
    validation: Validation = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Spoken words and other short sounds.

    A class called unknown holds other words, and one called silence or noise holds the background.
    """
    from ..models.signals.train import train_keywords

    trained = train_keywords(
        data,
        output,
        recipe,
        trial=_trial(context),
        audio=audio,
        seconds=seconds,
        speaker=speaker,
        validation=validation,
        force=force,
    )
    _report(trained, "clips", as_json)


@train.command()
@with_groups
def series(
    context: typer.Context,
    data: Annotated[Path, _data("CSV logs: a file, a folder, one folder for each class, or an archive.")],
    output: Output,
    recipe: RecipeOptions,
    task: SeriesTask = None,
    window: Window = None,
    stride: Stride = None,
    columns: Columns = None,
    target: Target = None,
    normal: Annotated[
        str | None, typer.Option(help="For anomalies: the classes that are normal. * stands for any text.")
    ] = None,
    validation: Validation = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Sensor logs: a class, a value, or anomalies from normal data alone."""
    from ..models.signals.train import train_series

    trained = train_series(
        data,
        output,
        recipe,
        trial=_trial(context),
        task=task,
        window=window,
        stride=stride,
        columns=columns,
        target=target,
        normal=normal,
        validation=validation,
        force=force,
    )
    _report(trained, "windows", as_json)


def _trial(context: typer.Context) -> str | None:
    return None if context.info_name == context.command.name else context.info_name


def _summary(trained: "TrainedModel | TrainedPointNet") -> dict[str, Any]:
    return {
        "model": trained.path,
        "report": trained.report,
        "parameters": trained.parameters,
        "epochs": [vars(epoch) for epoch in trained.history.epochs],
        "labels": trained.history.labels,
    }


def _report(trained: "TrainedModel", noun: str, as_json: bool) -> None:
    history = trained.history
    accuracy, error = history.validation, history.epochs[-1].error
    result = _summary(trained) | {
        "validation_accuracy": history.accuracy,
        "validation_samples": accuracy and accuracy.samples,
        "validation_interval": accuracy and accuracy.interval,
        "validation_mae": error,
        "confusion": history.confusion,
    }

    def show() -> None:
        if accuracy:
            print(f"Validation accuracy: {accuracy.describe(noun)}.")
        elif error is not None:
            print(f"Mean absolute error in validation: {error:.4g}.")
        print(f"Wrote {trained.path}: {trained.parameters:,} parameters. Report: {trained.report}")

    report(result, as_json, show)


def _report_pointnet(trained: "TrainedPointNet", as_json: bool) -> None:
    scores = trained.scores
    result = _summary(trained) | {
        "calibration": trained.calibration,
        "held_out": trained.held_out,
        "validation_accuracy": scores and scores.accuracy,
        "validation_samples": scores and scores.certainty.samples,
        "validation_interval": scores and scores.certainty.interval,
        "mean_iou": scores and scores.mean_iou,
        "iou": scores and scores.iou,
    }

    def show() -> None:
        if scores:
            print_table(["class", ">IoU"], [(name, f"{iou:.1%}") for name, iou in scores.iou.items()])
            noun = f"points in {len(trained.held_out):,} held-out scene(s)"
            print(f"Mean IoU {scores.mean_iou:.1%}. Accuracy: {scores.certainty.describe(noun)}.")
        print(f"Wrote {trained.path}: {trained.parameters:,} parameters. Report: {trained.report}")
        if trained.calibration:
            print(f"For `convert` or `compile`: --calibration {trained.calibration}")

    report(result, as_json, show)


def rows_and_columns(size: str | None) -> tuple[int, int] | None:
    if size is None:
        return None
    match = re.fullmatch(r"\s*(\d{1,6})\s*(?:[xX×]\s*(\d{1,6})\s*)?", size)
    if not match:
        raise EdgesmithError(
            f"--size {size!r} is not a size.", "Give one side, 48, or width by height, 64x48."
        )
    return int(match[2] or match[1]), int(match[1])
