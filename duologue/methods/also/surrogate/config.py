"""The keys that say which surrogate predicts the rewards."""

from typing import Annotated, Any, Literal, Self

from msgspec import structs
from pydantic import Field, model_validator

from duologue.config.common import Name, given, shorthand
from duologue.methods.also.bandit import Surrogate
from duologue.methods.also.features import Features
from duologue.methods.also.surrogate.requests import Bilinear, Network, Ridge
from duologue.validation import Checked, Count, Integer, Positive

Preset = Literal["paper", "reference"]

_NETWORKS = {
    "paper": Network(),
    "reference": Network(width=100, layer_norm=False, learning_rate=0.01, precision="float64"),
}
COMPACT_WIDTH = 64
COMPACT_PROJECTION = 32
BILINEAR_PROJECTION = 64
# Its equations have up to 25 unknowns for each of these numbers, and 330 MB at this size.
MAX_BILINEAR_PROJECTION = 256
# The paper's 8 suits the 9 samples of one episode, and would take minutes for thousands.
SHARED_BATCH_SIZE = 64
_KEYS_OF = {
    "paper": Network.__struct_fields__,
    "compact": (*Network.__struct_fields__, "projection"),
    "ridge": Ridge.__struct_fields__,
    "bilinear": (*Bilinear.__struct_fields__, "projection"),
    "none": (),
}


class SurrogateConfig(Checked):
    """The model that predicts each strategy's reward. The keys from `depth` to `warm_start` are for
    the two networks, `paper` and `compact`. These are fitted by Adam, with gradients clipped at 1
    and an L2 decay of 0.01 divided by the number of samples.
    """

    kind: Literal["paper", "compact", "ridge", "bilinear", "none"] = "paper"
    """`paper` is an MLP with LayerNorm and GELU, and `compact` is a small one. `ridge` is linear,
    so it cannot learn that the best strategy depends on the history. `bilinear` can, and is the
    default with `shared`: it is ridge regression on the products of both embeddings. With over 25
    arms, it keeps the 25 directions in which they differ most. `none` uses importance-weighted
    rewards, and at `eta: 10` keeps to the first rewarded arm.
    """
    depth: Annotated[Integer, Field(ge=0, le=16)] | None = None
    """Hidden layers. By default 2."""
    width: Annotated[Count, Field(le=16_384)] | None = None
    """By default 512, or 100 with `preset: reference`, or 64 for `compact`."""
    layer_norm: bool | None = None
    """By default `true`, or `false` with `preset: reference`."""
    learning_rate: Positive | None = None
    """For Adam, with a cosine schedule. By default 0.001, or 0.01 with `preset: reference`."""
    max_epochs: Annotated[Count, Field(le=100_000)] | None = None
    """By default 100. A fit stops earlier once its loss has moved by at most 1e-5 in ten epochs in
    a row.
    """
    batch_size: Annotated[Count, Field(le=4096)] | None = None
    """By default 8, or 64 with `shared`."""
    precision: Literal["float32", "float64"] | None = None
    """By default `float32`, or `float64` with `preset: reference`. Another precision or device can
    give other draws.
    """
    warm_start: bool | None = None
    """Starts each refit from the last one's weights. By default `false`."""
    projection: Annotated[Count, Field(le=16_384)] | None = None
    """The size to which each embedding is randomly projected. By default 32 for `compact`. For
    `bilinear` it is 64, and may be up to 256.
    """
    penalty: Positive | None = None
    """The L2 penalty. By default 0.1 for `ridge` and 0.3 for `bilinear`."""
    num_moves: Count | None = None
    """How many of the latest moves `bilinear` reads. By default 4."""

    @property
    def _settings(self) -> dict[str, Any]:
        return given(**self.model_dump(exclude={"kind"}))

    @model_validator(mode="after")
    def _all_is_used(self) -> Self:
        for key in self._settings:
            if key not in _KEYS_OF[self.kind]:
                raise ValueError(f"{key} does nothing with kind: {self.kind}. Remove it.")
        if self.depth == 0 and self.width:
            raise ValueError("width does nothing with depth: 0. Remove it.")
        if self.kind == "bilinear" and (self.projection or 0) > MAX_BILINEAR_PROJECTION:
            raise ValueError(
                f"projection is at most {MAX_BILINEAR_PROJECTION} with kind: bilinear. Lower it."
            )
        return self

    def check_context(self, context: bool | None) -> None:
        if self.kind == "bilinear" and context is False:
            raise ValueError(
                "context: false leaves bilinear nothing to multiply. Set surrogate: ridge."
            )

    def build(self, preset: Preset, *, context: bool, is_shared: bool = False) -> Surrogate | None:
        settings = self._settings
        if self.kind == "none":
            return None
        if self.kind == "ridge":
            return Surrogate(self.kind, Ridge(**settings), Features(context))
        if self.kind == "bilinear":
            features = Features(context, settings.pop("projection", BILINEAR_PROJECTION))
            return Surrogate(self.kind, Bilinear(**settings), features)
        if is_shared:
            settings.setdefault("batch_size", SHARED_BATCH_SIZE)
        if self.kind == "compact":
            settings = {"width": COMPACT_WIDTH, "projection": COMPACT_PROJECTION} | settings
        features = Features(context, settings.pop("projection", None))
        return Surrogate(self.kind, structs.replace(_NETWORKS[preset], **settings), features)


SurrogateField = Annotated[SurrogateConfig, shorthand("kind")]


class FitConfig(Checked):
    """`job: surrogate` fits a surrogate for each seat on the finished episodes in `out`. If you set
    none of `preset`, `surrogate` and `context`, it uses the settings of the run's `shared` policy,
    if there is one.
    """

    name: Name = "surrogate"
    """Saves `OUT/surrogates/NAME.safetensors`, and never overwrites it."""
    policies: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """Whose steps to fit on. By default all that have rewards. They must share an evaluator."""
    preset: Preset = "paper"
    """As for a controller."""
    surrogate: SurrogateField = SurrogateConfig()
    context: bool = True
    """As for a controller."""

    @model_validator(mode="after")
    def _has_a_surrogate(self) -> Self:
        if self.surrogate.kind == "none":
            raise ValueError("With surrogate: none, there is nothing to fit.")
        self.surrogate.check_context(self.context)
        return self
