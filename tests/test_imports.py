import graphlib

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    graph = grimp.build_graph("udm", "temporal", "adapters", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "temporal.model.batch" in imports["temporal.runtime.graph"]
    graphlib.TopologicalSorter(imports).prepare()  # its error lists the circle
