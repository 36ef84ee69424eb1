"""Work that needs a person: cases, the incidents that group them, and who owns each."""
