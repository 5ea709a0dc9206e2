from ._points import PointScore


class PopulationScore(PointScore):
    applies = staticmethod(lambda source, target: False)
