"""What a controller asks of the reward surrogate, and what it gets back.

In names, n is an agent's samples, k its arms, f the features and t the numbers in a trace.
"""

from typing import ClassVar, Literal

from msgspec import Struct

from duologue.core.embedder import Floats

Weights = dict[str, Floats]
# The step before `decision` in the place of each decision that feeds a shared surrogate.
SHARED_PLACE = "shared"


class Network(Struct, frozen=True, tag="network"):
    """An MLP, by default the paper's. With `warm_start`, a refit goes on from the one before.

    It has `depth` blocks of LayerNorm, Linear and GELU, and then LayerNorm and Linear. It is
    trained by Adam with an L2 decay of 0.01 over the number of samples, and gradients clipped at 1.
    """

    depth: int = 2
    width: int = 512
    layer_norm: bool = True
    learning_rate: float = 0.001
    max_epochs: int = 100
    batch_size: int = 8
    precision: Literal["float32", "float64"] = "float32"
    warm_start: bool = False


class Ridge(Struct, frozen=True, tag="ridge"):
    """Linear regression in closed form. The intercept is not penalised."""

    penalty: float = 0.1


class Bilinear(Struct, frozen=True, tag="bilinear"):
    """Ridge regression on the products of an arm's features and the context's, in closed form.

    The context is the last `num_moves` moves, so a step's cost does not grow with the episode.
    """

    penalty: float = 0.3
    num_moves: int = 4


Model = Network | Ridge | Bilinear


class Refit(Struct, frozen=True):
    """Fit one agent's samples, oldest first, and predict for its arms.

    `seed` is the agent's for the whole episode. `start` names saved weights to begin from. With no
    samples, the starting weights predict as they are.
    """

    model: Model
    inputs_nf: Floats
    rewards_n: Floats
    queries_kf: Floats
    seed: int
    start: str | None = None
    wants_weights: bool = False


class Fitted(Struct, frozen=True):
    """A refit's result. `loss` is the last epoch's mean squared error, if there were samples."""

    predictions_k: Floats
    epochs: int
    loss: float | None
    weights: Weights | None = None


class SharedSample(Struct, frozen=True):
    """A rewarded step. `inputs` are float32, and `number` is its place in the order of arrival."""

    surrogate: str
    episode: str
    step: int
    inputs: bytes
    reward: float
    number: int = 0


class Share(Struct, frozen=True):
    """Add a sample to the run's shared surrogate of this name, and predict for some arms."""

    is_shared: ClassVar[bool] = True

    surrogate: str
    model: Model
    sample: SharedSample | None
    queries_kf: Floats
    start: str | None = None


class Version(Struct, frozen=True):
    """One fit of a shared surrogate, on the first `num_samples` samples that arrived."""

    number: int
    num_samples: int
    num_episodes: int
    epochs: int | None = None
    loss: float | None = None


class Predicted(Struct, frozen=True):
    """The answer to a `Share`. A surrogate with no samples and no saved start predicts nothing."""

    predictions_k: Floats | None
    version: Version
    sample_number: int


class Ucb(Struct, frozen=True):
    """INSTINCT's network and bonus. The defaults are the paper's."""

    width: int = 128
    learning_rate: float = 0.01
    epochs: int = 100
    regularisation: float = 0.1


class UcbRefit(Struct, frozen=True):
    """A NeuralUCB refit. `chosen` holds each earlier step's arm and that arm's trace."""

    model: Ucb
    arms_kf: Floats
    played_n: tuple[int, ...]
    rewards_n: Floats
    chosen: tuple[tuple[int, tuple[float, ...]], ...]
    seed: int


class UcbFitted(Struct, frozen=True):
    """A NeuralUCB refit's result. An arm's trace and its embedding give its whole gradient."""

    predictions_k: Floats
    uncertainties_k: Floats
    traces_kt: Floats
    loss: float | None
