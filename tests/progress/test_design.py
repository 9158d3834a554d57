import zipfile
from dataclasses import replace

import ifcopenshell.api
import numpy as np
import pyproj
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.site_scan.progress.design.georeference import map_transform
from edgesmith.site_scan.progress.design.reading import read_design
from edgesmith.site_scan.progress.geometry.meshes import Mesh
from edgesmith.site_scan.progress.geometry.poses import apply
from edgesmith.site_scan.progress.simulation.authoring import Piece, author_ifc, guid_of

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


def test_only_what_is_to_be_built_is_an_element(tmp_path):
    kinds = ["IfcGeographicElement", "IfcBuildingElementProxy", "IfcGeotechnicalStratum"]
    model = author_ifc([WALL, *(replace(BLOCKS[0], kind=kind, name=kind) for kind in kinds)], "IFC4X3")
    model.by_type(kinds[0])[0].PredefinedType = "TERRAIN"
    model.by_type(kinds[1])[0].ObjectType = "ProvisionForVoid"
    assert [element.name for element in read_design([saved(model, tmp_path)]).elements] == ["Wall"]


def test_a_projection_and_a_nested_part_belong_to_their_element_and_a_clearance_does_not(tmp_path):
    model = author_ifc([WALL, replace(BLOCKS[0], kind="IfcProjectionElement"), BLOCKS[1]])
    wall, ledge, part = (model.by_guid(guid_of(name)) for name in ("Wall", "Block 0", "Block 1"))
    for link in model.by_type("IfcRelContainedInSpatialStructure"):
        link.RelatedElements = [wall]
    model.createIfcRelProjectsElement(RelatingElement=wall, RelatedFeatureElement=ledge)
    model.createIfcRelNests(RelatingObject=wall, RelatedObjects=[part])
    space = model.by_type("IfcGeometricRepresentationContext", include_subtypes=False)[0]
    context = ifcopenshell.api.run(
        "context.add_context", model, context_type="Model", context_identifier="Clearance", parent=space
    )
    clearance = ifcopenshell.api.run(
        "geometry.add_wall_representation", model, context=context, thickness=9.0
    )
    wall.Representation.Representations = (clearance, *wall.Representation.Representations)
    (element,) = read_design([saved(model, tmp_path)]).elements
    np.testing.assert_allclose(np.ptp(element.mesh.bounds, axis=0), [4, 2.2, 3], atol=1e-6)
    assert len(element.parts) == 2


def test_files_with_origins_of_their_own_meet_on_the_map(tmp_path):
    paths = []
    for piece, eastings in zip(BLOCKS, (600_000.0, 600_020.0), strict=True):
        model = author_ifc([piece], "IFC4X3")
        ifcopenshell.api.run("georeference.add_georeferencing", model, ifc_class="IfcMapConversionScaled")
        conversion = model.by_type("IfcMapConversion")[0]
        conversion.Eastings, conversion.Northings, conversion.Scale = eastings, 5_700_000.0, 0.001
        conversion.FactorX, conversion.FactorY, conversion.FactorZ = 0.9996, 0.9996, 1.0
        paths.append(saved(model, tmp_path, f"{piece.name}.ifc"))
    first, second = read_design(paths).meshes
    np.testing.assert_allclose(second.bounds[0] - first.bounds[0], [1 + 20 / 0.9996, 0, 0], atol=1e-6)


@pytest.mark.parametrize("names_its_unit", [True, False])
def test_a_map_conversion_without_a_scale_is_read_by_the_units_with_a_warning(
    tmp_path, capsys, names_its_unit
):
    model = author_ifc([WALL])
    metre = model.createIfcSIUnit(UnitType="LENGTHUNIT", Name="METRE") if names_its_unit else None
    crs = model.createIfcProjectedCRS("EPSG:25832", MapUnit=metre)
    space = model.by_type("IfcGeometricRepresentationContext", include_subtypes=False)[0]
    model.createIfcMapConversion(space, crs, 600_000.0, 5_700_000.0, 0.0, 1.0, 0.0)
    conversion = read_design([saved(model, tmp_path)]).map_conversion
    np.testing.assert_allclose(apply(conversion.to_map, np.array([4.0, 0, 3])), [600_004, 5_700_000, 3])
    assert "design.ifc has no scale" in " ".join(capsys.readouterr().err.split())


def test_shapes_that_hang_on_sites_are_elements_unless_they_are_a_buildings_terrain(tmp_path):
    model = author_ifc([replace(BLOCKS[0], kind="IfcSlab")])
    (slab,), (site,) = model.by_type("IfcSlab"), model.by_type("IfcSite")
    site.Representation, slab.Representation = slab.Representation, None
    road = saved(model, tmp_path, "road.ifc")
    assert [element.kinds[0] for element in read_design([road]).elements] == ["IfcSite"]
    both = read_design([saved(author_ifc([WALL]), tmp_path), road])
    assert [element.name for element in both.elements] == ["Wall"]


def test_a_real_road(real_data):
    assert len(read_design([real_data / "bim/road.ifc"]).meshes) == 64
