from .comparison.compare import Bridge as Bridge
from .comparison.compare import Comparison as Comparison
from .comparison.compare import compare as compare
from .comparison.verdicts import Outcome as Outcome
from .comparison.verdicts import Reason as Reason
from .comparison.verdicts import Verdict as Verdict
from .errors import EvalcoreError as EvalcoreError
from .protocol import Setting as Setting
from .result import Result as Result

__version__: str
