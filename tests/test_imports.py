"""import-linter checks the layers of the packages. This checks the files within them."""

from graphlib import TopologicalSorter

import grimp


def test_no_files_import_each_other_in_a_circle():
    """Imports inside a function or under TYPE_CHECKING count too."""
    graph = grimp.build_graph("tuner", "factors", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # It raises a CycleError that names the files.
    assert order.index("factors.folds") < order.index("tuner.study")
