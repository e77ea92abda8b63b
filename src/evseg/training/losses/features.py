"""The loss of a student that learns a teacher's features."""

from torch import Tensor
from torch.nn.functional import cosine_similarity

from evseg.training.data.distillation import FEATURES
from evseg.training.losses.objective import Objective, logits_at


class FeatureObjective(Objective):
    """The mean cosine distance between the student's output and the teacher's features."""

    def _loss(self, logits: Tensor, points: Tensor) -> Tensor:
        taught = points[..., FEATURES].mT
        given = logits_at(logits, points, self.model.stride)[:, : taught.shape[1]]
        return 1 - cosine_similarity(given, taught).mean()
