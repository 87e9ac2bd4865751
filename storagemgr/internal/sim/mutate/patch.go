package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
)

// apply returns the files that a patch changes, as they would be after it.
//
// A patch is a description and then a unified diff with no line numbers, so that it
// outlives edits nearby: "--- PATH" starts a file and "@@" a hunk. What a hunk replaces
// must occur once in its file, and may begin and end partway through a line.
func apply(patch string, root fs.FS) (map[string]string, error) {
	files := map[string]string{}
	for _, section := range strings.Split(strings.TrimSuffix(patch, "\n"), "\n--- ")[1:] {
		hunks := strings.Split(section, "\n@@\n")
		path := hunks[0]
		source, err := fs.ReadFile(root, path)
		if err != nil {
			return nil, err
		}
		files[path] = string(source)
		for _, hunk := range hunks[1:] {
			before, after := side(hunk, "+"), side(hunk, "-")
			if count := strings.Count(files[path], before); count != 1 {
				return nil, fmt.Errorf("%s has this %d times, so the patch needs updating:\n%s", path, count, before)
			}
			files[path] = strings.Replace(files[path], before, after, 1)
		}
	}
	if len(files) == 0 {
		return nil, errors.New("the patch names no file")
	}
	return files, nil
}

// side returns a hunk's text without the lines that have the given mark.
func side(hunk, without string) string {
	var lines []string
	for line := range strings.SplitSeq(hunk, "\n") {
		if !strings.HasPrefix(line, without) {
			lines = append(lines, line[min(1, len(line)):])
		}
	}
	return strings.Join(lines, "\n")
}
