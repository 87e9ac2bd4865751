package main

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func TestEveryPatchStillApplies(t *testing.T) {
	patches, err := filepath.Glob("../testdata/*.patch")
	require.NoError(t, err)
	require.NotEmpty(t, patches)
	for _, patch := range patches {
		text, err := os.ReadFile(patch)
		require.NoError(t, err)
		_, err = apply(string(text), os.DirFS("../../../.."))
		require.NoError(t, err, patch)
	}
}

func TestHunkMustMatchOnce(t *testing.T) {
	root := fstest.MapFS{"f": {Data: []byte("one\ntwo\nthree\ntwo\n")}}

	files, err := apply("why\n--- f\n@@\n one\n-two\n+2\n", root)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"f": "one\n2\nthree\ntwo\n"}, files)

	_, err = apply("why\n--- f\n@@\n-two\n+2\n", root)
	require.ErrorContains(t, err, "2 times")
	_, err = apply("why\n--- f\n@@\n-four\n+4\n", root)
	require.ErrorContains(t, err, "0 times")
}
