from ._points import PointScore


class GraphScore(PointScore):
    applies = staticmethod(lambda source, target: False)
