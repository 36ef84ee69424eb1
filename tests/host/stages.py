"""In a process that a test has started, declare what the test declared."""

import json
import os

from django.utils.module_loading import import_string

for path, arguments in json.loads(os.environ.get("TEST_DECLARED", "[]")):
    import_string(path)(**arguments)
