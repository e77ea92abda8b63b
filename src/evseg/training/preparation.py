"""Fitting a recipe to a dataset: the model to start from, and the keys that the recipe left open."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any

from torch import nn

from evseg.core.errors import InputError, unknown_name, warn
from evseg.core.events import UNKNOWN
from evseg.core.palette import default_colours, recoloured
from evseg.core.recording import Recording
from evseg.datasets.dataset import Dataset
from evseg.datasets.open import open_dataset
from evseg.evaluation.protocol import OBJECT_CLASSES, has_event_labels, is_unnamed
from evseg.models.base import Model
from evseg.models.checkpoint import load_model
from evseg.models.layers.vit import PlainVit
from evseg.models.registry import architecture, build_model
from evseg.models.spec import InputSettings, ModelSpec, Output
from evseg.training.data.batches import BatchSource
from evseg.training.data.labels import has_only_instances, unused_ids
from evseg.training.data.recordings import IndexedRecording
from evseg.training.fine_tuning import transfer_weights
from evseg.training.recipe import Recipe, load_recipe

DEFAULT_ARCHITECTURE = "kwyaf-lite"
_FOR_PRETRAINED_ENCODERS = "fpn"
_MUON_PARAMETERS = 10_000_000  # With more, its step takes a CPU far longer than the passes do.
_UNUSED_CLASS_BIAS = -10.0
_VIT_RATE_SHARE = 0.05  # At the rate that suits a new head, a pretrained ViT forgets what it knew.
INPUT_KEYS = ("window_us", "window_events", "encoding", "bins", "follow_motion", "denoise", "pictures")
_MODEL_KEYS = (
    *INPUT_KEYS,
    "options",
    "init",
    "pretrained",
    "class_count",
    "class_agnostic",
    "colours",
    "sensor",
)


def create_model(
    arch: str | type | None = None,
    classes: int | Sequence[str] | str | Path | Dataset = 2,
    **settings: Any,
) -> Model:
    """A new model for some classes: their number, their names, or a dataset, whose view it then has too.

    `settings` are the architecture's options, and recipe keys such as `bins`, `encoding` and `pretrained`.
    """
    keys = {key if key in _MODEL_KEYS else f"options.{key}": value for key, value in settings.items()}
    recipe = load_recipe(arch=arch, **keys)
    if isinstance(classes, str | Path):
        classes = open_dataset(classes, class_count=recipe.class_count)
    if not isinstance(classes, Dataset):
        names = tuple(map(str, classes if isinstance(classes, Sequence) else range(classes)))
        classes = Dataset(Path("The model"), "", names, default_colours(len(names)), {})
    model = initial_model(recipe, classes)
    sensors = [
        (one.width, model.spec.inputs.crop_height or one.height) for one in classes.splits.get("train", ())
    ]
    sensor = recipe.sensor or max(sensors, key=prod, default=None)
    model.spec = replace(model.spec, inputs=replace(model.spec.inputs, sensor=sensor))
    return model


def initial_model(recipe: Recipe, dataset: Dataset) -> Model:
    """A model for the dataset's classes and geometry, with random, pretrained or `init`'s weights."""
    earlier = load_model(recipe.init, arch=f"{recipe.arch},{recipe.encoding}") if recipe.init else None
    default = _FOR_PRETRAINED_ENCODERS if recipe.pretrained else DEFAULT_ARCHITECTURE
    arch = recipe.arch or (earlier.spec.arch if earlier else default)
    inputs, options = architecture(arch).default_inputs, {}
    example = next(iter(dataset.splits.get("train", ())), None)
    if earlier and earlier.spec.arch.split(":")[-1] == arch.split(":")[-1]:
        inputs, options = earlier.spec.inputs, earlier.spec.options
    if (
        recipe.pretrained
        and hasattr(architecture(arch).Options, "encoder")
        and "encoder" not in recipe.options
    ):
        from evseg.models.layers.encoders import encoder_for

        options = {"encoder": encoder} if (encoder := encoder_for(recipe.pretrained)) else {}
    only_instances = example is not None and has_only_instances(example)
    if only_instances and hasattr(architecture(arch).Options, "instances"):
        options = options | {"instances": True}
    classes, colours = dataset.classes, dataset.colours
    if (
        class_agnostic := _is_class_agnostic(recipe, dataset, earlier, only_instances)
    ) and classes != OBJECT_CLASSES:
        classes, colours = OBJECT_CLASSES, default_colours(2)
    if architecture(arch).output == "picture":
        classes, colours = ("brightness",), ((255, 255, 255),)
    elif recipe.teacher:
        classes = tuple(f"feature {index}" for index in range(recipe.teacher_features))
        colours = default_colours(len(classes))
    else:
        _check_classes(classes, dataset, recipe)
    colours = recoloured(classes, colours, recipe.colours)
    inputs, options = input_settings(inputs, recipe, example), options | recipe.options
    notes = {
        "class_agnostic": class_agnostic,
        "recordings": earlier.spec.notes.get("recordings", []) if earlier else [],
    }
    output: Output = "features" if recipe.teacher else "classes"
    model = build_model(ModelSpec(arch, classes, colours, inputs, options, notes, output))
    if inputs.pictures and "frame" not in model.needs:
        raise InputError(f"{arch} reads no frames, so it cannot read pictures. Choose --arch fpn.")
    if is_unnamed(classes) and example is not None:
        recordings = chain.from_iterable(dataset.splits.get(name, ()) for name in recipe.train_on)
        _suppress_classes(model, unused_ids(recordings, len(classes)))
    if earlier:
        transfer_weights(model, earlier, str(recipe.init))
    elif recipe.pretrained:
        from evseg.models.layers.encoders import load_pretrained

        load_pretrained(model, recipe.pretrained)
    return model


def freeze(model: Model, names: Sequence[str]) -> None:
    """Stops these modules from learning, and their batch statistics from moving."""
    modules: dict[str, nn.Module] = dict(model.named_modules())
    modules["batch_norm"] = nn.ModuleList(m for m in model.modules() if isinstance(m, nn.BatchNorm2d))
    for name in names:
        if name not in modules:
            raise unknown_name("part to freeze", name, dict(model.named_children()))
        modules[name].requires_grad_(False).eval()
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"Freezing {', '.join(names)} leaves nothing to train. Freeze less.")


def resolve(recipe: Recipe, model: Model, sources: Sequence[IndexedRecording]) -> Recipe:
    """The recipe with what the model and the data decide filled in."""
    masks = any(source.masks for source in sources)
    events = any(source.labels_events for source in sources)
    # One slice cannot fit both: its events spread over the window, and its mask shows the last instant.
    targets = recipe.targets or (
        "events" if not masks else "both" if events and model.slices > 1 else "masks"
    )
    if recipe.teacher:  # Its features are a target at the end of a clip, like a mask.
        has_frames = all(source.recording.frames for source in sources)
        teach_from = recipe.teach_from or ("frames" if has_frames else "pictures")
        recipe, targets = replace(recipe, teach_from=teach_from, clip_segments=None), "masks"
    # Longer clips share encoder passes between targets, but masks may be too far apart to give more.
    segments = recipe.clip_segments or model.segments + (
        2 if model.segments > 1 and targets != "masks" else 0
    )
    if segments < model.segments:
        raise InputError(
            f"clip_segments is {segments}, but {model.spec.arch} needs at least {model.segments}."
        )
    width = min(recipe.crop[0], max(source.view.width for source in sources))
    height = min(recipe.crop[1], max(source.view.height for source in sources))
    small = sum(parameter.numel() for parameter in model.parameters()) < _MUON_PARAMETERS
    optimiser = recipe.optimiser or ("muon" if small else "adamw")
    from_scratch_with_muon = optimiser == "muon" and not (recipe.init or recipe.pretrained)
    rate = recipe.learning_rate or (3e-3 if from_scratch_with_muon else 1e-3)
    return replace(
        _with_encoder_rate(recipe, model, rate),
        optimiser=optimiser,
        learning_rate=rate,
        cuda_graphs=recipe.cuda_graphs
        and not recipe.distinct_clips,  # Kept features are looked up on the CPU.
        arch=model.spec.arch,
        class_agnostic=model.spec.notes["class_agnostic"],
        options=model.spec.options,
        targets=targets,
        clip_segments=segments,
        crop=(width, height),
        mask_points=min(recipe.mask_points, width * height),
        **{key: getattr(model.spec.inputs, key) for key in INPUT_KEYS},
    )


def balanced(recipe: Recipe, clips: BatchSource) -> Recipe:
    """With `class_weights` of frequency ^ −`class_balance`."""
    if recipe.class_weights or not recipe.class_balance or recipe.teacher:
        return recipe
    return replace(recipe, class_weights=tuple((clips.rarity**recipe.class_balance).round(2).tolist()))


def _with_encoder_rate(recipe: Recipe, model: Model, rate: float) -> Recipe:
    """A rate of 0 freezes the encoders, and a trained ViT gets a low one by default."""
    if recipe.encoder_learning_rate == 0:
        names = [name for name, module in model.named_modules() if module in model.encoders()]
        return replace(recipe, freeze=tuple(dict.fromkeys([*recipe.freeze, *names])))
    is_vit = isinstance(getattr(model, "encoder", None), PlainVit)
    if recipe.encoder_learning_rate is None and is_vit and (recipe.pretrained or recipe.init):
        return replace(recipe, encoder_learning_rate=_VIT_RATE_SHARE * rate)
    return recipe


def validation_split(recipe: Recipe, dataset: Dataset) -> Sequence[Recording]:
    """The recordings that choose the best model, if any. A fault in them shows now, and not hours in."""
    if recipe.validate_on == "test" and "test" not in dataset.splits:
        raise InputError(f"{dataset.path} has no test split. Leave validate_on out.")
    if recipe.teacher or not recipe.validations or recipe.validate_on in recipe.train_on:
        return ()
    recordings = dataset.splits.get(recipe.validate_on, ())
    for recording in recordings:
        if not (recording.masks or recording.instance_masks) and not has_event_labels(recording):
            raise InputError(f"{recording.path} has no labels. Label it, or set validations = 0.")
    return recordings


def _is_class_agnostic(recipe: Recipe, dataset: Dataset, earlier: Model | None, only_instances: bool) -> bool:
    """Whether all objects form one class: by default, if the data or the earlier model names none."""
    if recipe.class_agnostic is not None:
        return recipe.class_agnostic
    inherited = earlier is not None and earlier.instances and earlier.spec.classes == OBJECT_CLASSES
    if inherited and len(dataset.classes) > 2:
        warn(
            f"{recipe.init} tells objects apart without naming them, and is fine-tuned to do the same. To "
            f"learn the classes of {dataset.path} too, set class_agnostic = false."
        )
    return inherited or only_instances


def check_splits(dataset: Dataset, recipe: Recipe) -> None:
    if not dataset.splits.get("train"):
        raise InputError(f"{dataset.path} has no training split. Put recordings in its train/ folder.")
    if not dataset.splits.keys() & recipe.train_on:
        raise InputError(f"{dataset.path} has none of the splits in train_on. Leave train_on out.")


def _check_classes(classes: Sequence[str], dataset: Dataset, recipe: Recipe) -> None:
    if not classes:
        raise InputError(f"{dataset.path} has no labels. Make them with `evseg label` or `evseg simulate`.")
    if len(classes) == 1:
        raise InputError(
            f"{dataset.path} has only one class, and training needs two. Number them from 0: "
            f"the label {UNKNOWN} means unknown."
        )
    if recipe.class_weights and len(recipe.class_weights) != len(classes):
        raise InputError(
            f"class_weights has {len(recipe.class_weights)} values, but the model for {dataset.path} has "
            f"{len(classes)} classes. Give one for each class."
        )


def input_settings(base: InputSettings, recipe: Recipe, example: Recording | None) -> InputSettings:
    chosen = {key: value for key in INPUT_KEYS if (value := getattr(recipe, key)) is not None}
    if recipe.window_us is not None:
        chosen["window_events"] = recipe.window_events
    if example is None:
        return replace(base, **chosen)
    rows = len(masks[0]) if (masks := example.masks or example.instance_masks) else example.height
    # Training sees its data as it is: at full size, and at the pace of its own window unless told otherwise.
    base = replace(base, sensor=None, follow_motion=False, rectify=example.rectified)
    return replace(base, **chosen, crop_height=rows if rows < example.height else None)


def _suppress_classes(model: Model, ids: list[int]) -> None:
    """Classes that only fill a gap between label ids start out improbable, or unlearning them takes long."""
    if (bias := model.classifier_rows().get(f"{model.classifier_name}.bias")) is not None:
        bias[:, ids] = _UNUSED_CLASS_BIAS
