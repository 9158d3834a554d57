"""What a kind of project needs to be told of a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from ..emit import TEMPLATES
from ..targets.chip import Chip, Region


@dataclass(frozen=True)
class Project:
    templates: Mapping[str, str]  # by the file's path, in which {name} is the model's
    example: str  # the folder of a program that the user may go on to edit
    sections: Mapping[Region, str]  # its linker script's names; it has none for any other memory
    budgets: Callable[[Chip, int, int], dict[str, int]]  # by default, from the bytes of code and of data
    links_code: bool = False  # it copies its ITCM section at start-up, and may protect it afterwards
    has_all_code_in_itcm: bool = False

    def chip_with_sections(self, chip: Chip) -> Chip:
        memories = (
            replace(
                memory, sections=(self.sections[memory.region],) if memory.region in self.sections else ()
            )
            for memory in chip.memories
        )
        return replace(chip, memories=tuple(memories))

    def files(self, name: str, sources: Mapping[str, str], values: Mapping[str, object]) -> dict[str, str]:
        values = {"name": name, "NAME": name.upper(), "sources": list(sources), **values}
        own = {
            path.format(name=name): TEMPLATES.get_template(f"projects/{template}").render(values)
            for path, template in self.templates.items()
        }
        return {f"src/{file}": text for file, text in sources.items()} | own
