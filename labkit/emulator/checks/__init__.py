"""One file for each kind of finding. They listen to a launch, and know no instruction."""
