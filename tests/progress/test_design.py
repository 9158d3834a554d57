import zipfile

import ifcopenshell.api
import numpy as np
import pyproj
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.site_scan.progress.authoring import Piece, author_ifc, guid_of
from edgesmith.site_scan.progress.design import read_design
from edgesmith.site_scan.progress.georeference import map_transform
from edgesmith.site_scan.progress.meshes import Mesh
from edgesmith.site_scan.progress.poses import apply

WALL = Piece("IfcWall", "Wall", "Ground", (0, 4, 0, 0.2, 0, 3), ((1, 2, 0, 0.2, 0, 2),))
BLOCKS = [Piece("IfcBuildingElementPart", f"Block {x}", "Ground", (x, x + 1, 2, 2.2, 0, 1)) for x in (0, 1)]


def saved(model, folder, name="design.ifc"):
    (folder / name).write_text(model.to_string(), encoding="utf-8")
    return folder / name


def gather(model, kind, names, **attributes):
    whole = ifcopenshell.api.run("root.create_entity", model, ifc_class=kind, name="Whole", **attributes)
    parts = [model.by_guid(guid_of(name)) for name in names]
    ifcopenshell.api.run("aggregate.assign_object", model, products=parts, relating_object=whole)


def test_a_wall_comes_in_metres_without_its_opening(tmp_path):
    design = read_design([saved(author_ifc([WALL]), tmp_path)])
    (wall,) = design.elements
    assert (wall.name, wall.storey, wall.kinds[0]) == ("Wall", "Ground", "IfcWall")
    np.testing.assert_allclose(wall.mesh.bounds + design.origin, [[0, 0, 0], [4, 0.2, 3]], atol=1e-6)
    assert wall.mesh.area == pytest.approx(2 * 10 + 0.2 * (14 + 4))


@pytest.mark.parametrize(
    ("kind", "attributes", "names"),
    [
        ("IfcWall", {}, ["Whole"]),
        ("IfcElementAssembly", {"predefined_type": "TRUSS"}, ["Whole"]),
        ("IfcElementAssembly", {}, ["Block 0", "Block 1"]),
    ],
)
def test_parts_roll_up_unless_they_are_only_grouped(tmp_path, kind, attributes, names):
    model = author_ifc(BLOCKS)
    gather(model, kind, ["Block 0", "Block 1"], **attributes)
    design = read_design([saved(model, tmp_path)])
    assert [element.name for element in design.elements] == names
    assert sum(mesh.area for mesh in design.meshes) == pytest.approx(2 * 2.8)


def test_files_combine_and_a_repeated_element_counts_once(tmp_path):
    first = saved(author_ifc([WALL]), tmp_path, "a.ifc")
    first.write_bytes(b"\xef\xbb\xbf" + first.read_bytes())
    with zipfile.ZipFile(tmp_path / "b.ifczip", "w") as archive:
        archive.writestr("b.ifc", author_ifc([WALL, *BLOCKS]).to_string())
    design = read_design([first, tmp_path / "b.ifczip"])
    assert (len(design.elements), design.repeated) == (3, 1)


def test_an_element_that_fails_to_mesh_is_kept_and_counted(tmp_path, capsys):
    model = author_ifc(BLOCKS)
    model.by_type("IfcExtrudedAreaSolid")[0].Depth = 0.0
    design = read_design([saved(model, tmp_path)])
    assert [element.mesh is None for element in design.elements] == [True, False]
    assert "1 of 2 elements failed to mesh" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "not an IFC file"),
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: text.replace("'IFC4'", "'IFC9'"), "schema unknown"),
        (lambda text: author_ifc([]).to_string(), "no geometry"),
    ],
)
def test_a_bad_design_is_refused(tmp_path, damage, cause):
    path = saved(author_ifc([WALL]), tmp_path)
    path.write_text(damage(path.read_text(encoding="utf-8")), encoding="utf-8")
    with pytest.raises(EdgesmithError, match=cause):
        read_design([path])


@pytest.mark.parametrize(
    ("name", "count", "size"),
    [
        ("bsi_wall_with_opening_and_window", 2, [3, 0.3, 2]),
        ("bsi_column_straight_rectangle_tessellation", 1, [0.2032, 0.2032, 3.048]),
        ("bsi_beam_standard_case", 18, [3.0, 12.5, 2.4]),
        ("schependomlaan_XELLA-Begane_grond", 37, [21.3, 20.9, 3.0]),
    ],
)
def test_real_files_in_any_unit(real_data, name, count, size):
    design = read_design([real_data / "bim" / f"{name}.ifc"])
    assert len(design.elements) == count
    np.testing.assert_allclose(np.ptp(Mesh.joined(design.meshes).bounds, axis=0), size, rtol=0.03)


def test_the_map_conversion_holds_across_projections(tmp_path):
    model = author_ifc([WALL])
    ifcopenshell.api.run("georeference.add_georeferencing", model)
    ifcopenshell.api.run(
        "georeference.edit_georeferencing",
        model,
        projected_crs={"Name": "EPSG:25831"},
        coordinate_operation={
            **{"Eastings": 600_000.0, "Northings": 5_700_000.0, "OrthogonalHeight": 12.0},
            **{"XAxisAbscissa": 0.0, "XAxisOrdinate": 1.0, "Scale": 0.001},
        },
    )
    conversion = read_design([saved(model, tmp_path)]).map_conversion
    next_zone = pyproj.Transformer.from_crs(25831, 25832, always_xy=True)
    point = np.array([*next_zone.transform(600_000 - 2, 5_700_000 + 30), 13])
    transform = map_transform(conversion, pyproj.CRS(25832).to_wkt(), point + 20)
    np.testing.assert_allclose(apply(transform, point), [30, 2, 1], atol=0.001)
