from ._points import PointScore


class SurfaceScore(PointScore):
    applies = staticmethod(lambda source, target: False)
