"""Stated limits. Past one, Stretto refuses at once."""

MAX_TASKS = 50_000  # in one structure
MAX_MAP_ITEMS = 1_000_000
MAX_DEPTH = 16  # structures, maps and groups inside each other
MAX_ID_CHARS = 200
MAX_DEFINITION_BYTES = 32 * 2**20
MAX_RENDERED_CHARS = 32 * 2**20  # what one template may produce
MAX_ANSWER_CHARS = 100_000
MAX_TAGS = 16  # on one run
MAX_TAG_NAME_CHARS = 64
MAX_TAG_VALUE_CHARS = 256
MAX_TENANT_CHARS = 128
MAX_PRIORITY = 1000  # and as far below zero
MAX_WAIT_SECONDS = 10**9
MAX_SIGNAL_NAME_CHARS = 200
MAX_SIGNAL_BYTES = 64 * 1024  # as JSON
MAX_UNREAD_SIGNALS = 1000  # that one run keeps until its steps take them
MAX_KEPT_SIGNAL_KEYS = 5000  # the latest, which a run still knows after a restart
MAX_STATE_BYTES = 60 * 1024  # of a run's state, as it is stored
MAX_LOCK_CHARS = 500
MAX_CALLS = 20_000  # that one function makes through its Context
MAX_WEIGHT = 1000  # of a tenant; the least is one over this
MAX_CONVERSATION_NAME_CHARS = 500
MAX_MESSAGES = 1000  # that are sent to one agent while it works
MAX_WORKSPACE_FILES = 50_000  # with its folders
MAX_WORKSPACE_BYTES = 2**30
MAX_WORKSPACE_PATH_BYTES = 1024
