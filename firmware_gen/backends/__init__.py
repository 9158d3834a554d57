"""All that names an instruction. The rest of the compiler sees a back end as the variants that it offers."""
