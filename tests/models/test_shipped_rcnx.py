import numpy as np
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.compiler import compile_graph
from edgesmith.host_tools.estimate import estimate_latency
from edgesmith.host_tools.validate import validate
from edgesmith.models.rcnx.train import train_classifier
from edgesmith.models.storage import load_model, read_metadata
from edgesmith.models.training.task import Recipe
from edgesmith.tasks.labels import labels_from_metadata
from support.class_folders import write_class_folders


def test_it_fits_the_chip_and_carries_its_labels():
    graph = load_graph("zoo:rcnx")
    compiled, latency = compile_graph(graph), estimate_latency(graph)
    assert labels_from_metadata(graph.metadata)[3] == "cat"
    assert read_metadata("zoo:rcnx").items() <= graph.metadata.items()
    assert latency.ms <= 50
    assert compiled.ram_bytes + compiled.stack_bytes <= 128 * 1024
    assert latency.memory["BOARD_FLASH"] <= 1_000_000 and not latency.memory.get("BOARD_SDRAM")


def test_its_compiled_code_classifies_cifar_10(real_data):
    result = validate("zoo:rcnx", real_data / "cifar10" / "test.tar.gz", limit=200)
    assert result.mismatches == 0 and result.accuracy >= 0.88


def test_fine_tuning_keeps_the_backbone_and_replaces_the_classes(tmp_path):
    data, output = write_class_folders(tmp_path / "data", count=12), tmp_path / "mine.keras"
    trained = train_classifier("rcnx-chip", data, output, Recipe(4), size=(16, 16), start_from="zoo:rcnx")
    assert trained.history.epochs[-1].loss < trained.history.epochs[0].loss
    tuned, shipped = load_model(output), load_model("zoo:rcnx")
    assert tuned.output_shape == (None, 3)
    kernels = [model.get_layer("level2").get_weights()[0].ravel() for model in (tuned, shipped)]
    assert 0.9 < np.corrcoef(kernels)[0, 1] < 1
