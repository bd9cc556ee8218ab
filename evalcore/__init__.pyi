from .comparison.compare import Bridge as Bridge
from .comparison.compare import Comparison as Comparison
from .comparison.compare import compare as compare
from .comparison.verdicts import Outcome as Outcome
from .comparison.verdicts import Reason as Reason
from .comparison.verdicts import Verdict as Verdict
from .errors import EvalcoreError as EvalcoreError
from .metrics.accuracy import top_k_accuracy as top_k_accuracy
from .metrics.images.features import Features as Features
from .metrics.images.fid import fid as fid
from .metrics.images.kid import kid as kid
from .metrics.images.prdc import prdc as prdc
from .metrics.images.vendi import vendi as vendi
from .metrics.pass_at_k import pass_all_k as pass_all_k
from .metrics.pass_at_k import pass_at_k as pass_at_k
from .metrics.perplexity import bits_per_byte as bits_per_byte
from .metrics.perplexity import perplexity as perplexity
from .metrics.perplexity import word_perplexity as word_perplexity
from .metrics.predictions import Predictions as Predictions
from .metrics.rates import behaviour_rate as behaviour_rate
from .metrics.samples import Samples as Samples
from .metrics.two_cwc import two_cwc as two_cwc
from .metrics.two_cwc import two_cwc_bound as two_cwc_bound
from .protocol import Setting as Setting
from .result import Result as Result

__version__: str
