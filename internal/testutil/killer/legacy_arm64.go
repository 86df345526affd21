package killer

// legacySyscalls is empty: arm64 has only the *at forms.
var legacySyscalls map[uint64]syscallSpec
