package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/holdfast/holdfast/internal/natsurl"
)

const fileFlag = "config"

// Resolve fills in what no flag set, from the environment and then the file.
// An empty variable counts as unset.
func (n *Node) Resolve(getenv func(string) string) error {
	var errs []error
	n.Flags.VisitAll(func(flag *pflag.Flag) {
		variable := variableOf(flag.Name)
		if flag.Changed {
			n.sources[flag.Name] = "--" + flag.Name
		} else if text := getenv(variable); text != "" {
			n.sources[flag.Name] = variable
			if err := set(flag, text, ""); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", variable, err))
			}
		}
	})
	if n.file == "" || errs != nil {
		return errors.Join(errs...)
	}
	entries, err := readFile(n.file)
	if err != nil {
		return err
	}
	return n.applyFile(entries)
}

func (n *Node) applyFile(entries []entry) error {
	var errs []error
	// What a flag or a variable overrides is still checked, against a spare copy.
	spare := NewNode().Flags
	for _, e := range entries {
		flag := n.Flags.Lookup(e.key)
		var err error
		switch {
		case e.key == fileFlag:
			err = errors.New("one file cannot name another")
		case flag == nil:
			err = fmt.Errorf("unknown key %.60q; the nearest known one is %q", e.written, n.nearest(e.key))
		case e.compound && e.key != "members" && e.key != "nats" && e.key != "leaf-url":
			err = fmt.Errorf("%s takes a single value", e.key)
		case e.value == "":
		case n.sources[e.key] != "":
			err = set(spare.Lookup(e.key), e.value, "")
		default:
			n.sources[e.key] = "the file"
			err = set(flag, e.value, filepath.Dir(n.file))
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s, line %d: %w", n.file, e.line, err))
		}
	}
	return errors.Join(errs...)
}

// set gives a flag a value from a variable or the file. No shell has expanded it, so ~/ is
// expanded here. A relative path starts from base.
func set(flag *pflag.Flag, text, base string) error {
	text = strings.TrimSpace(text)
	switch kind, _ := pflag.UnquoteUsage(flag); {
	case flag.Value.Type() == "bool":
		switch strings.ToLower(text) {
		case "true", "yes", "on", "1":
			text = "true"
		case "false", "no", "off", "0":
			text = "false"
		default:
			return fmt.Errorf("%s must be true or false, not %.40q", flag.Name, text)
		}
	case kind == "int":
		number, err := strconv.Atoi(text)
		if err != nil {
			return fmt.Errorf("%s must be a whole number, not %.40q", flag.Name, text)
		}
		text = strconv.Itoa(number) // or a leading zero would mean octal
	case kind == "file" || kind == "folder":
		if rest, ok := strings.CutPrefix(text, "~/"); ok {
			home, err := os.UserHomeDir()
			if err != nil {
				return fmt.Errorf("%s: %w", flag.Name, err)
			}
			text = filepath.Join(home, rest)
		} else if !filepath.IsAbs(text) {
			text = filepath.Join(base, text)
		}
	}
	if err := flag.Value.Set(text); err != nil {
		return fmt.Errorf("%s: %w", flag.Name, err)
	}
	return nil
}

// nearest finds the key that is the fewest edits away. One that holds the
// unknown key, or is held by it, is nearer than any other.
func (n *Node) nearest(key string) (best string) {
	key = key[:min(len(key), 64)]
	least := -1
	n.Flags.VisitAll(func(flag *pflag.Flag) {
		edits := distance(key, flag.Name)
		if edits > 2 && !strings.Contains(key, flag.Name) && !strings.Contains(flag.Name, key) {
			edits += 100
		}
		if (flag.Name != fileFlag || distance(key, fileFlag) <= 2) && (least < 0 || edits < least) {
			best, least = flag.Name, edits
		}
	})
	return best
}

// distance is the Levenshtein distance.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// Print writes the settings in force as YAML, each with where it came from.
// It shows no secret.
func (n *Node) Print(out io.Writer) error {
	document := &yaml.Node{Kind: yaml.MappingNode}
	n.Flags.VisitAll(func(flag *pflag.Flag) {
		value := &yaml.Node{Kind: yaml.ScalarNode, Value: flag.Value.String(), LineComment: "from " + n.sources[flag.Name]}
		if n.sources[flag.Name] == "" {
			value.LineComment = "default"
		}
		switch flag.Name {
		case "nats", "leaf-url":
			value.Value = natsurl.Redact(value.Value)
		case "replicas":
			if n.config.Replicas == 0 {
				value.Value = strconv.Itoa(min(3, len(n.config.Members)))
			}
		}
		if flag.Name != fileFlag && value.Value != "" {
			document.Content = append(document.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: flag.Name}, value)
		}
	})
	encoder := yaml.NewEncoder(out)
	return errors.Join(encoder.Encode(document), encoder.Close())
}
