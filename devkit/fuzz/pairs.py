"""What must hold between two requests, of which one allows all that the other does."""

from collections.abc import Iterator

from ethos_cp.analysis.compilation import Compilation


def stricter_requests(compilation: Compilation) -> Iterator[dict]:
    """Changes to the options, each of which allows fewer plans. None may beat the compile's bound."""
    options, budget = compilation.options, compilation.budget
    if options.optimise == "Size":
        yield {"max_cycles": compilation.cycles * 9 // 10}
        yield {"max_flash": compilation.file_bytes - 32}
    elif budget.origin == "flag" and not budget.is_narrow:  # the summary says of other bounds that they cover less
        yield {"arena_cache_size": compilation.sram_bytes - 16}
        yield {"arena_cache_size": compilation.sram_bytes * 3 // 4}
        yield {"max_flash": compilation.file_bytes - 32}
        yield {"max_cycles": compilation.cycles - 1}


def looser_requests(compilation: Compilation) -> Iterator[dict]:
    """Changes to the options that the compile's own file would satisfy. None may be refused."""
    options = compilation.options
    more_bytes = 2 * max(compilation.sram_bytes, options.arena_cache_size or 0) + 1024
    limits = {"max_cycles": options.max_cycles, "max_flash": options.max_flash}
    yield {name: limit and limit + 16 for name, limit in limits.items()} | {"arena_cache_size": more_bytes}
    yield {"arena_cache_size": more_bytes, "max_cycles": compilation.cycles}
    yield {"arena_cache_size": more_bytes, "max_flash": compilation.file_bytes}
