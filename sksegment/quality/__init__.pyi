from ._appearance import LAGS as LAGS
