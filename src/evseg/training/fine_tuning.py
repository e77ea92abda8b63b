"""Starting a model from the weights of another."""

import torch

from evseg.core.errors import InputError, warn
from evseg.evaluation.protocol import is_unnamed
from evseg.models.base import Model
from evseg.models.instances import CHANNELS


def transfer_weights(model: Model, earlier: Model, origin: str) -> None:
    """Takes every weight that fits, and the classifier's rows by the names of their classes."""
    own, classifier = model.state_dict(), model.classifier_rows()
    fitting = {
        name: weight
        for name, weight in earlier.state_dict().items()
        if name in own and name not in classifier and own[name].shape == weight.shape
    }
    if not fitting:
        raise InputError(
            f"No weight of {origin} ({earlier.spec.arch}) fits {model.spec.arch}. Leave arch out."
        )
    if earlier.spec.output == "features" and own.keys() - classifier.keys() <= fitting.keys():
        model.load_state_dict(own | fitting)  # A distilled model has no classes to pass on, or to miss.
        return
    if not classifier and model.spec.classes != earlier.spec.classes:
        raise InputError(
            f"{origin} has other classes than the data, and {model.spec.arch} does not say which layer "
            "gives them. Set its classifier_name."
        )
    model.load_state_dict(own | fitting)

    channels, before = _same_channels(model, earlier), earlier.classifier_rows()
    copied = [
        name for name in classifier if name in before and classifier[name].shape[2:] == before[name].shape[2:]
    ]
    # Each slice takes after the earlier model's slice that its end falls in.
    slices = (torch.arange(1, model.slices + 1) * earlier.slices - 1) // model.slices
    for name in copied:
        classifier[name][:, list(channels)] = before[name][slices][:, list(channels.values())]

    fresh = list(dict.fromkeys(name.rpartition(".")[0] for name in own if name not in {*fitting, *copied}))
    if copied:
        classes = model.spec.classes
        fresh += [f"the class {name}" for index, name in enumerate(classes) if index not in channels]
        fresh += ["the instance channels"] * (model.instances and not earlier.instances)
    if fresh:
        listed = ", ".join(fresh[:3]) + (f" and {len(fresh) - 3} more" if len(fresh) > 3 else "")
        warn(f"{origin} has no fitting weights for {listed}; they start at random.")


def _same_channels(model: Model, earlier: Model) -> dict[int, int]:
    """For each channel of `model` that `earlier` has too, its position there."""
    ours, theirs = ([name.casefold() for name in one.spec.classes] for one in (model, earlier))
    if len(ours) == len(theirs) and (is_unnamed(ours) or is_unnamed(theirs)):
        ours = theirs  # Without names, ids are all there is to go by.
    channels = {
        index: index if theirs[index : index + 1] == [name] else theirs.index(name)
        for index, name in enumerate(ours)
        if name in theirs
    }
    if model.instances and earlier.instances:
        channels |= {len(ours) + extra: len(theirs) + extra for extra in range(CHANNELS)}
    return channels
