"""Policy files: their schema, the encoding of network inputs, and the `Policy` that they define."""
