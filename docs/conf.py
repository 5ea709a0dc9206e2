"""The manual's settings for Sphinx: ``make docs``."""

import pot_kpg

project = "pot_kpg"
release = pot_kpg.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
default_role = "py:obj"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_typehints = "none"  # the docstrings give the types, with their shapes
autodoc_member_order = "bysource"
autodoc_default_options = {
    "members": True,
    # Our private base classes have public methods. The other libraries document their own.
    "inherited-members": "BaseEstimator, Module, BaseException, tuple",
    "exclude-members": "ConvergenceWarning, get_metadata_routing, set_output, set_fit_request, "
    "set_score_request, set_transform_request",
}
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_show_copyright = False
html_theme_options = {"page_width": "1150px", "sidebar_width": "260px"}
