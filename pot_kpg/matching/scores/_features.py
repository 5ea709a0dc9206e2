from ._points import PointScore


class FeatureScore(PointScore):
    applies = staticmethod(lambda source, target: False)
