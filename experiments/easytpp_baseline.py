"""EasyTPP's models, trained on our events with their own classes and losses."""

from collections.abc import Sequence

import numpy as np
import torch
from easy_tpp.config_factory import DataSpecConfig, ModelConfig
from easy_tpp.model import BaseModel
from easy_tpp.preprocess import EventTokenizer, TPPDataset

from chd_jax.data.stream import Stream
from chd_jax.runtime.progress import log_message
from experiments.race import Data, Json, Recorder

Batch = dict[str, torch.Tensor]

# Sizes are EasyTPP's defaults, but for these gains: 16 components as in our mixture, not 3, the
# trapezoid rule, and S2P2's dynamics that depend on the input.
_S2P2 = {"P": 16, "int_backward_variant": True, "relative_time": True, "act_func": "gelu"}
PEERS: dict[str, Json] = {
    "FullyNN": {"model_specs": {"num_mlp_layers": 3, "proper_marked_intensities": True}},
    "IntensityFree": {"model_specs": {"num_mix_components": 16}},
    "THP": {"use_mc_samples": False},
    "NHP": {"use_mc_samples": False},
    "S2P2": {
        "use_mc_samples": False,
        "loss_integral_num_sample_per_step": 10,
        "model_specs": _S2P2 | {"pre_norm": False, "post_norm": True, "for_loop": True},
    },
}
NOTES = {
    "FullyNN": "Not a true likelihood: Λ is bounded and Λ(0) > 0, so the density integrates to "
    "under 1. Subtracting Λ(0) would lower the NLL by hazard_at_zero.",
    "IntensityFree": "A true likelihood, but that gaps under 1e-5 of the mean gap (clamped_share "
    "of them) are scored as 1e-5, and that the padding mark takes some probability.",
    "THP": "Λ is a trapezoid sum over 20 points, which errs upwards. It is bounded for a mark "
    "whose intensity decays.",
    "NHP": "Λ is a trapezoid sum over 20 points. On 200, the NLL changes by finer_grid.",
    "S2P2": "Λ is a trapezoid sum over 10 points. On 200, the NLL changes by finer_grid.",
}
INTENSITY_FREE_MIN_GAP = 1e-5
MIN_GAIN = 1e-3  # Nats an event. An epoch that gains less counts towards the early stop.


def build_peer_dataset(stream: Stream) -> TPPDataset:
    """The stream's sequences, by length, so that batches waste little time on padding."""
    firsts = np.flatnonzero(stream.gaps == 0)[1:]
    gaps, marks = (sorted(np.split(x, firsts), key=len) for x in (stream.gaps, stream.marks))
    return TPPDataset(
        {
            "time_seqs": [x.cumsum(dtype=np.float64).tolist() for x in gaps],
            "time_delta_seqs": [x.tolist() for x in gaps],
            "type_seqs": [x.tolist() for x in marks],
        }
    )


def build_peer_batches(stream: Stream, marks: int, size: int) -> list[Batch]:
    """Batches that EasyTPP pads and masks: once, and before its clock starts."""
    sequences = build_peer_dataset(stream)
    specs = DataSpecConfig(num_event_types=marks, pad_token_id=marks, padding_side="right")
    tokenizer = EventTokenizer(specs)
    rows = [sequences[i] for i in range(len(sequences))]
    return [
        dict(tokenizer.pad(rows[i : i + size], return_tensors="pt"))
        for i in range(0, len(rows), size)
    ]


def build_peer(name: str, marks: int, training: Stream) -> BaseModel:
    config = ModelConfig(
        model_id=name,
        num_event_types=marks,
        num_event_types_pad=marks + 1,
        event_pad_index=marks,
        **PEERS[name],
    )
    # EasyTPP's runner sets these, by which IntensityFree standardises log gaps.
    mean, deviation, *_ = build_peer_dataset(training).get_dt_stats()
    config.set("mean_log_inter_time", float(mean))
    config.set("std_log_inter_time", float(deviation))
    return BaseModel.generate_model_from_config(config)


def integrate_at_random(model: BaseModel) -> None:
    """Gives it stratified random points, since it can hide its intensity between fixed ones."""

    def draw_points(gaps: torch.Tensor) -> torch.Tensor:
        count = model.loss_integral_num_sample_per_step
        count = count if model.training else max(count, 50)
        return gaps[..., None] * (torch.arange(count) + torch.rand(*gaps.shape, 1)) / count

    model.use_mc_samples, model.make_dtime_loss_samples = True, draw_points


def compute_peer_nll(model: BaseModel, batches: Sequence[Batch]) -> float:
    """EasyTPP's own loss an event."""
    model.eval()
    # Its FullyNN needs gradients for the intensity itself.
    with torch.set_grad_enabled(type(model).__name__ == "FullyNN"):
        total = sum(model.loglike_loss(**batch)[0].item() for batch in batches)
    # Its own count leaves out any event whose log-intensity is exactly 0.
    return total / sum(int(batch["seq_non_pad_mask"][:, 1:].sum()) for batch in batches)


def compute_hazard_at_zero(model: BaseModel, batches: Sequence[Batch]) -> float:
    """What EasyTPP's FullyNN is charged an event before any time has passed."""
    hazards = []
    for batch in batches:
        gaps = batch["time_delta_seqs"][:, :-1]
        with torch.no_grad():
            states = model(None, gaps, batch["type_seqs"][:, :-1])
        hazard, _ = model.layer_intensity(states, torch.zeros_like(gaps))
        hazards.append(hazard.detach().sum(-1)[batch["seq_non_pad_mask"][:, 1:]])
    return torch.cat(hazards).mean().item()


def has_stalled(losses: Sequence[float], max_stalled_epochs: int) -> bool:
    """Whether the last `max_stalled_epochs` losses gained next to nothing on those before them."""
    return (
        len(losses) > max_stalled_epochs
        and min(losses[-max_stalled_epochs:]) > min(losses[:-max_stalled_epochs]) - MIN_GAIN
    )


def train_epoch(
    model: BaseModel, optimiser: torch.optim.Optimizer, batches: Sequence[Batch]
) -> None:
    model.train()
    # Batches hold sequences of like length, so a mean in each would slight the long ones' events.
    events = sum(int(batch["seq_non_pad_mask"].sum()) for batch in batches) / len(batches)
    for index in torch.randperm(len(batches)).tolist():
        optimiser.zero_grad()
        (model.loglike_loss(**batches[index])[0] / events).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()


def train_peer(
    name: str,
    data: Data,
    *,
    seed: int,
    epochs: int,
    max_stalled_epochs: int,
    batch_size: int,
    rate: float,
    random_points: bool = False,
) -> Json:
    """Trains EasyTPP's model on its own loss, with Adam at a rate that halves on each plateau."""
    torch.manual_seed(seed)
    marks = len(data.encoding.mark_names)
    training, validation, test = (build_peer_batches(x, marks, batch_size) for x in data[1:])
    model = build_peer(name, marks, data.train)
    if random_points:
        integrate_at_random(model)
    real = not any(x.is_complex() for x in model.parameters())  # S2P2 is not, and cannot fuse.
    optimiser = torch.optim.Adam(model.parameters(), rate, fused=real)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(
        optimiser, factor=0.5, patience=1, threshold=MIN_GAIN, threshold_mode="abs"
    )
    recorder, losses, best_state = Recorder(data.encoding.scale), [], {}

    def keep_and_test() -> float:
        best_state.update({key: x.clone() for key, x in model.state_dict().items()})
        return compute_peer_nll(model, test)

    while len(losses) < epochs and not has_stalled(losses, max_stalled_epochs):
        train_epoch(model, optimiser, training)
        losses.append(recorder.record(lambda: compute_peer_nll(model, validation), keep_and_test))
        schedule.step(losses[-1])
        log_message(
            f"{name}: epoch {len(losses)}, validation {recorder.curve[-1].validation_nll:.4f}"
        )
    model.load_state_dict(best_state)
    return {
        "epochs": len(losses),
        "converged": has_stalled(losses, max_stalled_epochs),
        **list_likelihood_caveats(name, model, test),
        **recorder.result(),
    }


def list_likelihood_caveats(name: str, model: BaseModel, test: Sequence[Batch]) -> Json:
    """Where a peer's loss is not a true likelihood, and by how much on the test split."""
    caveats: Json = {"note": NOTES[name]}
    if name == "FullyNN":
        caveats["hazard_at_zero"] = round(compute_hazard_at_zero(model, test), 4)
    if name == "IntensityFree":
        gaps = torch.cat([x["time_delta_seqs"][:, 1:][x["seq_non_pad_mask"][:, 1:]] for x in test])
        caveats["clamped_share"] = round((gaps < INTENSITY_FREE_MIN_GAP).float().mean().item(), 5)
    if name in ("NHP", "S2P2"):
        coarse = compute_peer_nll(model, test)
        model.loss_integral_num_sample_per_step = 200
        caveats["finer_grid"] = round(compute_peer_nll(model, test) - coarse, 4)
    return caveats
