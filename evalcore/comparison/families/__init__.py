"""What only one family of metrics knows. The rule, pairing and bridges ask each family in turn."""

from evalcore.comparison.families.base import Family
from evalcore.comparison.families.images import Images
from evalcore.comparison.families.scores import Scores
from evalcore.comparison.families.tokens import Tokens

# Images comes first: its causes need no evidence, and may leave none for Tokens to look for.
FAMILIES: tuple[Family, ...] = (Images(), Tokens(), Scores())
