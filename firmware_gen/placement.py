"""Which memory each piece of a model goes in, by the cycles that each of its bytes saves there."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import inf

from ..common.errors import EdgesmithError
from .layer import Layer, Variant, round_up
from .program import Program
from .targets.board import BoardSpec, Span
from .targets.chip import Chip, RamSplit, Region
from .targets.memory_costs import cycles_per_byte

ARENA, FAR_ARENA = "arena_words", "far_words"  # as model.c names them
ITEM_ALIGNMENT = 8
WORTH_STARTING_SDRAM = 0.1  # the share of the time that it must save, to be set up for weights alone


class Kind(StrEnum):
    DATA = "data"  # must be in RAM
    CODE = "code"
    WEIGHTS = "weights"


# Fastest first. SDRAM takes only what fits nowhere on the chip, so most images boot without it.
CHOICES = {
    Kind.DATA: (Region.DTCM, Region.OCRAM, Region.SDRAM),
    Kind.CODE: (Region.ITCM, Region.FLASH),
    Kind.WEIGHTS: (Region.DTCM, Region.OCRAM, Region.SDRAM, Region.FLASH),
}


@dataclass(frozen=True)
class Item:
    name: str
    kind: Kind
    size: int
    traffic: float  # bytes that would cross the bus in one inference, if it lay behind a cache


@dataclass(frozen=True)
class Placement:
    regions: Mapping[Item, Region]
    split: RamSplit | None = None  # None where the split is the user's
    sections: tuple[tuple[str, str, str], ...] = ()  # in a project: a region, and its two names there
    flash_section: str = ""  # for constants, in a project that would otherwise copy them to RAM
    links_code: bool = False  # kernels are linked into their section, and not copied there by init()

    def bytes_in(self, region: Region, kind: Kind | None = None) -> int:
        placed = (item for item, where in self.regions.items() if where == region)
        return sum(round_up(item.size, ITEM_ALIGNMENT) for item in placed if kind in (None, item.kind))

    def in_ram(self) -> dict[str, str]:
        """{item's name: region's short name}, for all that does not stay in flash."""
        return {item.name: region.name for item, region in self.regions.items() if region is not Region.FLASH}

    @property
    def copied_bytes(self) -> int:
        """RAM that holds code and weights."""
        ram = [region for region in Region if region is not Region.FLASH]
        return sum(self.bytes_in(region, kind) for region in ram for kind in (Kind.CODE, Kind.WEIGHTS))

    def waiting_cycles(self, board: BoardSpec) -> float:
        """An estimate of the wait states in one inference."""
        prices = cycles_per_byte(board)
        return sum(item.traffic * prices[region] for item, region in self.regions.items())

    def summary(self) -> dict[str, dict[str, int]]:
        """{region: {kind: bytes}}, for what is not empty."""
        table = {r.value: {k.value: n for k in Kind if (n := self.bytes_in(r, k))} for r in Region}
        return {region: kinds for region, kinds in table.items() if kinds}


def place(
    items: Sequence[Item], budgets: Mapping[Region, int], weights_in_sdram: bool = False, copies: float = inf
) -> Placement | None:
    """Data first, then at most `copies` bytes of the rest, by traffic for each byte.

    None if the data does not fit.
    """
    room = {region: budgets.get(region, 0) for region in Region}
    regions = {}
    for item in sorted(items, key=_urgency):
        size = round_up(item.size, ITEM_ALIGNMENT)
        choices = CHOICES[item.kind]
        if item.kind is not Kind.DATA and size > copies:
            choices = (Region.FLASH,)
        elif item.traffic == 0:  # it gains nothing from fast memory, so it takes none if it can help it
            choices = (Region.OCRAM, Region.DTCM, Region.SDRAM) if item.kind is Kind.DATA else (Region.FLASH,)
        elif item.kind is Kind.WEIGHTS and not weights_in_sdram:
            choices = tuple(choice for choice in choices if choice is not Region.SDRAM)
        region = next((r for r in choices if r is Region.FLASH or size <= room[r]), None)
        if region is None:
            return None
        regions[item] = region
        room[region] -= size
        if item.kind is not Kind.DATA and region is not Region.FLASH:
            copies -= size
    return Placement(regions)


def spread_in_project(program: Program, budgets: Mapping[str, int]) -> Program:
    """An arena that is larger than the fastest budget for data keeps its small buffers there."""
    limits = {_region_named(name, program.plan.target.chip): size for name, size in budgets.items()}
    fastest = next((limits[region] for region in CHOICES[Kind.DATA] if limits.get(region)), None)
    if fastest is None or program.arena_bytes <= fastest:
        return program
    return program.spread(fastest - round_up(program.state_bytes, ITEM_ALIGNMENT) - ITEM_ALIGNMENT)


def place_in_project(
    program: Program, budgets: Mapping[str, int], external_arena: bool, chip: Chip, links_code: bool = False
) -> Placement:
    """Within what the user's project can spare of each region, such as {"dtcm": 65536}.

    Data that fits none is left where the project puts its own, unless SDRAM has a budget too.
    """
    limits = {_region_named(name, chip): size for name, size in budgets.items()}
    items = model_items(program, chip, limits.get(Region.DTCM, 0))
    items = [item for item in items if not (external_arena and item.name == ARENA)]
    data_bytes = sum(round_up(item.size, ITEM_ALIGNMENT) for item in items if item.kind is Kind.DATA)
    placement = place(items, {Region.SDRAM: data_bytes} | limits, weights_in_sdram=Region.SDRAM in limits)
    if placement is None:
        raise EdgesmithError(
            f"The model's {data_bytes:,} bytes of working memory fit none of the budgets.",
            "Raise one, or lower the need with --ram.",
        )
    usable = (*limits, Region.FLASH)
    regions = {item: region for item, region in placement.regions.items() if region in usable}
    names = {memory.region: memory.sections for memory in chip.memories if memory.sections}
    (flash_section,) = names.pop(Region.FLASH, ("",))
    used = tuple((region.name, it[0], it[-1]) for region, it in names.items() if region in regions.values())
    return Placement(regions, None, used, flash_section, links_code)


def dtcm_budget(budgets: Mapping[str, int], chip: Chip) -> int:
    return sum(size for name, size in budgets.items() if _region_named(name, chip) is Region.DTCM)


def check_budgets(budgets: Mapping[str, int], board: BoardSpec) -> None:
    spans = board.largest_ram()
    for name, size in budgets.items():
        span = spans.get(_region_named(name, board.chip))
        room = span.size if span else 0
        if size > room:
            raise EdgesmithError(
                f"The budget for {name} is {size:,} bytes, and the {board.name} has {room:,}.",
                "Lower it in --place, or check --board.",
            )


def _region_named(name: str, chip: Chip) -> Region:
    regions = [
        memory.region for memory in chip.memories if memory.sections and memory.region is not Region.FLASH
    ]
    spellings = {text: region for region in regions for text in (region.name, region.value)}
    if name.upper() not in spellings:
        raise EdgesmithError(
            f"{name!r} is not a region of the {chip.name}'s RAM that can be placed in.",
            f"Give budgets for any of {', '.join(region.name.lower() for region in regions)}.",
        )
    return spellings[name.upper()]


def place_on_board(
    items: Sequence[Item],
    board: BoardSpec,
    kept: Mapping[Region, int],
    lowest: int,
    core_cycles: int | None,
    copies: float = inf,
) -> Placement | None:
    """Try every split of the RAM. `kept` bytes of each region are left alone, as is OCRAM below `lowest`.

    `core_cycles` is the model's time without wait states, against which a gain from SDRAM is weighed.
    With None, no weights go there.
    """

    def cost(placement: Placement) -> tuple[int, float]:
        return placement.bytes_in(Region.SDRAM, Kind.DATA), placement.waiting_cycles(board)

    def cheapest(weights_in_sdram: bool) -> Placement | None:
        best, least = None, None
        for split in board.chip.splits():
            spans = ram_spans(board, split, lowest)
            budgets = {region: span.size - kept.get(region, 0) for region, span in spans.items()}
            placement = place(items, budgets, weights_in_sdram, copies) if budgets[Region.DTCM] >= 0 else None
            if placement and (least is None or cost(placement) < least):
                best, least = Placement(placement.regions, split), cost(placement)
            if least == (0, 0):
                break
        return best

    without = cheapest(weights_in_sdram=False)
    if without is None or core_cycles is None:
        return without
    data_in_sdram, waiting = cost(without)
    needed_gain = 0 if data_in_sdram else WORTH_STARTING_SDRAM * (core_cycles + waiting)
    with_sdram = cheapest(weights_in_sdram=True) if waiting > needed_gain else None
    return with_sdram if with_sdram and waiting - cost(with_sdram)[1] > needed_gain else without


def ram_spans(board: BoardSpec, split: RamSplit, lowest_ocram: int = 0) -> dict[Region, Span]:
    spans = board.ram(split)
    start = max(spans[Region.OCRAM].start, lowest_ocram)
    spans[Region.OCRAM] = Span(Region.OCRAM, start, spans[Region.OCRAM].end - start)
    return {region: board.unreserved(span) for region, span in spans.items()}


def model_items(program: Program, chip: Chip, dtcm_bytes: int | None = None) -> list[Item]:
    """The arena, the state, the kernels and the weights, under their names in the generated C."""
    cached_arena = program.arena_bytes > (chip.most_dtcm_bytes if dtcm_bytes is None else dtcm_bytes)
    traffic = dict.fromkeys([ARENA, *program.constants, *program.kernels], 0.0)
    for group in program.plan.groups:
        layers = program.layers[group.first : group.first + len(group.layers)]
        for name, moved in _group_traffic(program, layers, chip, cached_arena):
            traffic[name] += moved
    far_bytes = program.plan.arena_bytes - program.plan.near_bytes
    far_traffic = 2 * sum(program.plan.sizes[buffer] for buffer in program.plan.far)
    near_bytes = program.arena_bytes - far_bytes
    # The near part was cut to fit the fastest memory, so it must come first.
    near_traffic = max(traffic[ARENA] - far_traffic, near_bytes * (1 + far_traffic / max(far_bytes, 1)))
    items = [Item(ARENA, Kind.DATA, near_bytes, near_traffic)]
    if far_bytes:
        items.append(Item(FAR_ARENA, Kind.DATA, far_bytes, far_traffic))
    for index, (state, size) in enumerate(program.states.items()):
        items.append(Item(f"variable{index}", Kind.DATA, size, 2 * state.nbytes))
    for name, kernel in program.kernels.items():
        items.append(Item(name, Kind.CODE, kernel.assembly.code_bytes, traffic[name]))
    for name, constant in program.constants.items():
        outside_layers = min(constant.bytes_read, constant.data.nbytes)
        items.append(Item(name, Kind.WEIGHTS, constant.data.nbytes, traffic[name] or outside_layers))
    return items


def _group_traffic(
    program: Program, layers: Sequence[tuple[Variant, Layer]], chip: Chip, cached_arena: bool
) -> Iterator[tuple[str, float]]:
    """Layers that take turns, band by band, share the caches."""
    constants = {name: c.data.nbytes for _, layer in layers for name, c in layer.constants.items()}
    kernels = {
        name: program.kernels[name].assembly.code_bytes for _, layer in layers for name in layer.routines
    }
    cache = chip.data_cache
    constants_missed = cache.miss_rate(sum(constants.values()))
    kernels_missed = chip.instruction_cache.miss_rate(sum(kernels.values()))
    activations = sum(use.tensor.nbytes * (1 + use.writes) for _, layer in layers for use in layer.operands)
    yield ARENA, activations
    # Whatever else passes through the cache pushes a constant out of it, once for each cacheful.
    passing = sum(constants.values()) + activations * cached_arena
    for variant, layer in layers:
        for name, constant in layer.constants.items():
            size, read = constant.data.nbytes, constant.bytes_read
            first_in_band = min(size * variant.bands, read)
            missed = max(first_in_band - size, 0) * constants_missed
            missed += (read - first_in_band) * cache.miss_rate(size)
            evictions = max(passing - size - cache.useful_bytes, 0) / cache.size
            yield name, min(size + missed + size * evictions, read)
        for name in layer.routines:
            yield name, kernels[name] * (1 + (variant.bands - 1) * kernels_missed)


def _urgency(item: Item) -> tuple[bool, float, int]:
    return item.kind is not Kind.DATA, -item.traffic / max(item.size, 1), -item.size
