package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cluster"
)

// members is a flag's value: name=address pairs, or bare names, between commas.
type members []broker.Member

func (m *members) Set(text string) error {
	var parsed members
	for entry := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		if strings.TrimSpace(entry) == "" {
			continue
		}
		name, address, _ := strings.Cut(entry, "=")
		member := broker.Member{Name: cluster.NodeID(strings.TrimSpace(name)), Address: strings.TrimSpace(address)}
		if err := member.Name.Validate(); err != nil {
			return fmt.Errorf("%w; write members as n1=host:port,n2=host:port", err)
		}
		parsed = append(parsed, member)
	}
	*m = parsed
	return nil
}

func (m *members) String() string {
	var entries []string
	for _, member := range *m {
		entry := string(member.Name)
		if member.Address != "" {
			entry += "=" + member.Address
		}
		entries = append(entries, entry)
	}
	return strings.Join(entries, ",")
}

func (*members) Type() string { return "list" }

// jetStreamMode is a flag's value, which also takes the words of a boolean one.
type jetStreamMode broker.JetStreamMode

func (m *jetStreamMode) Set(text string) error {
	switch strings.ToLower(text) {
	case "auto":
		*m = jetStreamMode(broker.JetStreamDefault)
	case "on", "true", "yes", "1":
		*m = jetStreamMode(broker.JetStreamOn)
	case "off", "false", "no", "0":
		*m = jetStreamMode(broker.JetStreamOff)
	case "mapped":
		*m = jetStreamMode(broker.JetStreamMapped)
	default:
		return fmt.Errorf("%.40q is not one of auto, on, off, mapped", text)
	}
	return nil
}

func (m *jetStreamMode) String() string { return cmp.Or(string(*m), "auto") }
func (*jetStreamMode) Type() string     { return "auto|on|off|mapped" }

// choice is a flag's value: one of a few words, in any letter case.
type choice struct {
	chosen  string
	allowed []string
}

func (c *choice) Set(text string) error {
	word := strings.ToLower(text)
	if !slices.Contains(c.allowed, word) {
		return fmt.Errorf("%.40q is not one of %s", text, strings.Join(c.allowed, ", "))
	}
	c.chosen = word
	return nil
}

func (c *choice) String() string { return c.chosen }
func (c *choice) Type() string   { return strings.Join(c.allowed, "|") }
