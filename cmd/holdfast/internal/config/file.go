package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxFile = 1 << 20

// entry is one setting in a file.
type entry struct {
	// key is spelt as the flag is, however it was written.
	key, written string
	// value is in the form that the flag takes. It was a list or a map if compound is set.
	value    string
	compound bool
	line     int
}

func readFile(path string) ([]entry, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	err = errors.Join(err, file.Close())
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	if len(data) > maxFile {
		return nil, fmt.Errorf("%s is over 1 MiB, so it is not a configuration file", path)
	}
	entries, err := parseFile(data)
	if err != nil {
		return nil, fmt.Errorf("%s, %w", path, err)
	}
	return entries, nil
}

func parseFile(data []byte) ([]entry, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(withPlainSpaces(data))); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return entriesOf(root)
		case err != nil:
			advice := cmp.Or(suspectCharacter(data), `it must be YAML in UTF-8, with "key: value" on each line`)
			return nil, fmt.Errorf("%s; %s", strings.TrimPrefix(err.Error(), "yaml: "), advice)
		case len(document.Content) == 0 || document.Content[0].Tag == "!!null":
		case root != nil:
			return nil, fmt.Errorf("line %d: a second YAML document starts here; a file describes one node", document.Line)
		default:
			root = document.Content[0]
		}
	}
}

func entriesOf(root *yaml.Node) ([]entry, error) {
	if root == nil {
		return nil, nil
	}
	if root.Kind != yaml.MappingNode {
		return nil, fmt.Errorf(`line %d: expected "key: value", with a space after the colon`, root.Line)
	}
	var entries []entry
	lines := map[string]int{}
	for i := 0; i < len(root.Content); i += 2 {
		key, value := root.Content[i], unalias(root.Content[i+1])
		e := entry{written: key.Value, line: key.Line, compound: value.Kind != yaml.ScalarNode}
		e.key = keyOf(key.Value)
		if first, repeated := lines[e.key]; repeated {
			return nil, fmt.Errorf("line %d: %.60q is already set on line %d", e.line, e.written, first)
		}
		lines[e.key] = e.line
		var ok bool
		e.value, ok = flatten(value)
		if !ok {
			return nil, fmt.Errorf("line %d: %.60q is nested too deeply; settings do not nest", e.line, e.written)
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// keyOf spells a name as the flags are spelt.
func keyOf(written string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(written)), "_", "-")
}

// flatten writes a list as a,b and a map as a=1,b=2. A list may hold maps.
func flatten(node *yaml.Node) (string, bool) {
	if node.Kind != yaml.SequenceNode {
		return flattenItem(node)
	}
	var items []string
	for _, item := range node.Content {
		text, ok := flattenItem(item)
		if !ok {
			return "", false
		}
		items = append(items, text)
	}
	return strings.Join(items, ","), true
}

func flattenItem(node *yaml.Node) (string, bool) {
	if node.Kind != yaml.MappingNode {
		return scalar(node)
	}
	var pairs []string
	for i := 0; i < len(node.Content); i += 2 {
		key, keyOK := scalar(node.Content[i])
		value, valueOK := scalar(node.Content[i+1])
		if !keyOK || !valueOK {
			return "", false
		}
		pairs = append(pairs, key+"="+value)
	}
	return strings.Join(pairs, ","), true
}

// maxAlias bounds what an alias repeats, so that a small file stays small.
const maxAlias = 1 << 10

func scalar(node *yaml.Node) (string, bool) {
	target := unalias(node)
	if target.Tag == "!!null" {
		return "", true
	}
	return target.Value, target.Kind == yaml.ScalarNode && (target == node || len(target.Value) <= maxAlias)
}

func unalias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode && node.Alias.Kind == yaml.ScalarNode {
		return node.Alias
	}
	return node
}
