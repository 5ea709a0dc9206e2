from ._points import PointScore


class PositionScore(PointScore):
    applies = staticmethod(lambda source, target: False)
