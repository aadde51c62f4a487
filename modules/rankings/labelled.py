"""The scored clips of all rounds, as tensors to learn from. `N` clips of up to `S` steps."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rollforge.modules.callbacks.reward.clips import Clip
from rollforge.modules.callbacks.reward.rounds import Round


def padded(clips: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return clips side by side, [N, S, I], and which of the S places are inside each, [N, S]."""
    inputs, lengths = pad_sequence(list(clips), batch_first=True), torch.tensor([*map(len, clips)])
    return inputs, torch.arange(inputs.shape[1]) < lengths[:, None]


class LabelledClips:
    """Holds the clips that have a score, and another in their round to be compared with."""

    def __init__(self, rounds: Sequence[Round], inputs_of: Callable[[Clip], Tensor]) -> None:
        rows = [
            (index, each.scores[name], inputs_of(clip))
            for index, each in enumerate(rounds)
            for name, clip in each.clips.items()
            if name in each.scores and len(each.scores) > 1
        ]
        self.clips = [inputs for _, _, inputs in rows]
        self._round = torch.tensor([index for index, _, _ in rows])
        self._score = torch.tensor([score for _, score, _ in rows], dtype=torch.float64)
        self.lengths_differ = len({(index, len(x)) for index, _, x in rows}) > len(self._round.unique())
        """Whether a clip that ended early has been ranked against a longer one."""
        if rows:
            self._inputs, self._inside = padded(self.clips)

    def __len__(self) -> int:
        return len(self.clips)

    def draw(self, count: int, generator: torch.Generator) -> dict[str, Tensor]:
        """Return `count` clips of a few rounds, and what is known of each pair of them, [count, count].

        `preferred` is 1 where the row's clip is better, 0 where it is worse and 0.5 for a tie.
        """
        places = torch.randperm(int(self._round[-1]) + 1, generator=generator)[self._round]
        rows = (places + torch.rand(len(self), generator=generator)).argsort()[:count]
        score, rounds = self._score[rows], self._round[rows]
        return {
            "clips": self._inputs[rows],
            "in_clip": self._inside[rows],
            "preferred": ((score[:, None] - score).sign().float() + 1) / 2,
            "compared": (rounds[:, None] == rounds).triu(1),
        }
