"""All that the ledger stores: its keys, their fields, the records in them, and the states of a step.

The Lua scripts take their names from here, and the tests refuse a stored name that is not declared.
"""
