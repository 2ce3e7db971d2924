"""FullyNN and greedy search in PyTorch, as fast as we can make them, on a JAX run's weights.

It uses the fused `nn.LSTM` on kept events only, takes the intensity's derivative by hand for the
observed mark only, batches candidates across windows, and drops windows once they are finished.
All windows must be full.
"""

import jax
import numpy as np
import torch
from torch import nn

from chd_jax.config import Criterion
from chd_jax.criterion import compute_bounds
from chd_jax.data.stream import MIN_GAP
from chd_jax.data.windows import Window
from chd_jax.models.protocol import Params


class TorchFullyNN(nn.Module):
    """`chd_jax.FullyNN`, for subsets of one size."""

    def __init__(self, params: Params, device: str = "cpu"):
        super().__init__()
        self.device = device
        p = jax.tree.map(lambda x: torch.tensor(np.asarray(x), device=device), params)
        marks, size = len(p["lstm"]["marks"]), len(p["lstm"]["hidden"])
        self.lstm = nn.LSTM(marks + 4, size, device=device)
        self.lstm.load_state_dict(
            {
                "weight_ih_l0": torch.cat([p["lstm"]["marks"], p["lstm"]["gaps"]]).T,
                "weight_hh_l0": p["lstm"]["hidden"].T,
                "bias_ih_l0": p["lstm"]["bias"],
                "bias_hh_l0": torch.zeros(4 * size),
            }
        )
        self.one_hot = torch.eye(marks, marks + 4, device=device)
        self.start = (p["lstm"]["start"][0].tanh(), p["lstm"]["start"][1])
        self.heads = [(p[name]["bias"], p[name]["weights"]) for name in ("shift", "gain", "rate")]
        self.slope, self.output = p["log_slope"].exp(), p["log_output"].exp()
        self.output_of_mark = self.output.T.contiguous()
        self.layers = [(layer["log_weights"].exp(), layer["bias"]) for layer in p["layers"]]

    def states(self, marks: torch.Tensor, gaps: torch.Tensor) -> torch.Tensor:
        """The LSTM's output after each event; the inputs are `[events, batch]`."""
        inputs = nn.functional.embedding(marks, self.one_hot)
        first = gaps == 0
        logarithm = (gaps + 1e-7).log_().masked_fill_(first, 0).div_(4)
        inputs[..., -4:] = torch.stack([logarithm, gaps.log1p(), gaps.clamp(max=32) / 4, first], -1)
        start = [x.expand(1, marks.shape[1], -1).contiguous() for x in self.start]
        return self.lstm(inputs, start)[0]

    def nll(
        self, hidden: torch.Tensor, elapsed: torch.Tensor, marks: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Σₖ Λₖ, less the log-intensity of `marks` if they are given. The inputs are flat."""
        shift, gain, rate = (torch.addmm(bias, hidden, weights) for bias, weights in self.heads)
        gain, rate = gain.exp_(), rate.exp_()
        units = shift.addr_(elapsed.clamp(min=1e-30).log_(), self.slope).sigmoid_()
        slopes = torch.addcmul(units, units, units, value=-1).mul_(self.slope)
        for weights, bias in self.layers:
            units = torch.addmm(bias, units, weights).tanh_()
            slopes = slopes @ weights
            slopes.addcmul_(slopes, units.square(), value=-1)
            units -= bias.tanh()
        transient = (units @ self.output).mul_(gain).sum(1) * (elapsed > 0)
        total = transient + rate.sum(1) * elapsed
        if marks is None:
            return total
        slope = slopes.mul_(nn.functional.embedding(marks, self.output_of_mark)).sum(1) / elapsed
        gain, rate = (x.gather(1, marks[:, None])[:, 0] for x in (gain, rate))
        return total - (gain * slope + rate).log_()


class TorchScorer:
    """L(S) for a batch of windows. `batch` is the number of subsets a call of the model."""

    def __init__(self, model: TorchFullyNN, windows: Window, criterion: Criterion, batch: int):
        self.model, self.criterion, self.batch = model, criterion, batch
        windows = Window(*(torch.tensor(x, device=model.device) for x in windows[:6]))
        times = windows.history_gaps.double().cumsum(1)
        self.times = times - times[:, -1:]
        self.marks, self.target_marks = windows.history_marks.long(), windows.target_marks.long()
        self.target_gaps = windows.target_gaps

    def __call__(self, windows: torch.Tensor, subsets: torch.Tensor) -> torch.Tensor:
        """Scores subsets that all have one size."""
        if not (self.criterion.relative or subsets.any()):
            return self.target_gaps.new_full((len(windows),), torch.inf)
        slots = subsets.nonzero()[:, 1].view(len(windows), -1)
        batches = zip(windows.split(self.batch), slots.split(self.batch), strict=True)
        return torch.cat([self._score(*batch) for batch in batches])

    def _score(self, windows: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
        size, count = slots.shape[1], len(windows)
        times = self.times[windows].gather(1, slots).T
        marks = torch.cat([self.marks[windows].gather(1, slots), self.target_marks[windows]], 1).T
        silence = -times[-1].float() if size else self.target_gaps.new_zeros(count)
        elapsed = self.target_gaps[windows].T.contiguous()
        elapsed[0] += silence
        kept_gaps = times.diff(dim=0, prepend=times[:1]).float().clamp_(min=MIN_GAP)
        gaps = torch.cat([kept_gaps, elapsed[:-1]])
        gaps[0] = 0
        hidden = self.model.states(marks[:-1], gaps)[max(size - 1, 0) :]
        if not size:
            hidden = torch.cat([self.model.start[0].expand(1, count, -1), hidden])
        terms = self.model.nll(hidden.flatten(0, 1), elapsed.flatten(), marks[size:].flatten())
        total = terms.view(-1, count).sum(0)
        if self.criterion.relative:
            total -= self.model.nll(hidden[0], silence)
        return total / len(elapsed)


@torch.inference_mode()
def run_torch_greedy(score: TorchScorer) -> np.ndarray:
    """The paper's greedy search. Uninformative windows get the empty subset."""
    count, history = score.marks.shape
    kept = torch.zeros_like(score.marks, dtype=torch.bool)
    windows = torch.arange(count, device=kept.device)
    whole, empty = (score(windows, x).double().cpu().numpy() for x in (~kept, kept))
    bounds = compute_bounds(score.criterion, whole, empty, score.target_gaps.shape[1])
    most, least, _, informative = (torch.tensor(x, device=kept.device) for x in bounds)
    windows = windows[informative]
    for size in range(history):
        if len(windows) == 0:
            break
        free = (~kept[windows]).nonzero()[:, 1].view(len(windows), -1)
        window_indices = windows.repeat_interleave(history - size)
        candidates = kept[window_indices].scatter_(1, free.view(-1, 1), True)
        distilled, left = (
            score(window_indices, x).view_as(free) for x in (candidates, ~candidates)
        )
        best = (left.double() - distilled).argmax(1, keepdim=True)
        distilled, left, slots = (x.gather(1, best)[:, 0] for x in (distilled, left, free))
        kept[windows, slots] = True
        windows = windows[(distilled > most[windows]) | (left < least[windows])]
    return kept.cpu().numpy()
