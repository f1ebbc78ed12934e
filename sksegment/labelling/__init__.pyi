from ._case import LabellingCase as LabellingCase
from ._directory import LabelFolder as LabelFolder
from ._labels import CaseLabels as CaseLabels
from ._preview import Preview as Preview
from ._session import LabellingSession as LabellingSession
from ._suggest import Suggestion as Suggestion
from ._suggest import suggest as suggest
