package leaf

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

const pingLine, pongLine = "PING\r\n", "PONG\r\n"

type opKind uint8

const (
	opOK opKind = iota
	opInfo
	opPing
	opPong
	opSubscribe
	opUnsubscribe
)

// op is one line from the server. A leaf with no subscriptions is sent no messages.
type op struct {
	kind opKind
	// subscription is for opSubscribe and opUnsubscribe, and info for opInfo.
	subscription subscription
	info         *info
}

// info is what matters in the argument of INFO.
type info struct {
	MaxPayload  int64  `json:"max_payload"`
	Headers     bool   `json:"headers"`
	TLSRequired bool   `json:"tls_required"`
	JetStream   bool   `json:"jetstream"`
	Nonce       string `json:"nonce"`
	// Export has the subjects on which the leaf's user may publish, if that is not all.
	Export *struct {
		Allow []string `json:"allow"`
		Deny  []string `json:"deny"`
	} `json:"export"`
}

// parse reads a line that has no ending. An error that the server reports is returned as one.
func parse(line string) (op, error) {
	verb, rest, _ := strings.Cut(line, " ")
	switch verb {
	case "LS+", "LS-":
		// Only a space parts the fields: a subject may hold any other kind of white space.
		subject, rest, _ := strings.Cut(rest, " ")
		group, _, _ := strings.Cut(rest, " ") // a group's weight follows
		if subject == "" {
			return op{}, errors.New("the server names a subscription with no subject")
		}
		if verb == "LS-" {
			return op{kind: opUnsubscribe, subscription: subscription{subject, group}}, nil
		}
		return op{kind: opSubscribe, subscription: subscription{subject, group}}, nil
	case "PING":
		return op{kind: opPing}, nil
	case "PONG":
		return op{kind: opPong}, nil
	case "+OK":
		return op{kind: opOK}, nil
	case "INFO":
		parsed := &info{}
		if err := json.Unmarshal([]byte(rest), parsed); err != nil {
			return op{}, fmt.Errorf("the server's INFO: %w", err)
		}
		return op{kind: opInfo, info: parsed}, nil
	case "-ERR":
		return op{}, fmt.Errorf("the server says %.200q", strings.Trim(rest, "'"))
	}
	return op{}, fmt.Errorf("the server sent %.20q, which is not for a leaf node with no subscriptions", verb)
}
