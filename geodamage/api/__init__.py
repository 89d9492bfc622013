"""One module for each public function. Each checks its arguments and calls the layers below."""
