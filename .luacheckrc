-- The files of ledger/*/lua/lib/ define globals, which connection/scripts.py turns into each script's locals.
std = "lua51"
read_globals = { "redis", "cmsgpack", "cjson", "ARGV", "KEY", "PART", "FIELD" }
max_line_length = 130
files["orchestrator/stretto/ledger/*/lua/lib/*.lua"] = { allow_defined_top = true }
