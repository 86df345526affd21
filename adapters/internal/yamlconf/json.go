package yamlconf

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/niclend/niclend/internal/jsonconf"
)

// maxDepth stops an alias that contains itself.
const maxDepth = 100

// ToJSON converts a config to JSON in which each key and value stays on its
// line, so that a JSON decoder's errors point to the right place in the YAML.
// JSON is returned as it is.
func ToJSON(data []byte) ([]byte, error) {
	if json.Valid(data) {
		return data, nil
	}
	root, err := Document(data)
	if err != nil {
		return nil, err
	}
	c := converter{line: 1}
	if err := c.write(root, 0); err != nil {
		return nil, err
	}
	return c.out.Bytes(), nil
}

type converter struct {
	out  bytes.Buffer
	line int // the one that out ends in
}

func (c *converter) moveTo(n *yaml.Node) {
	for ; c.line < n.Line; c.line++ {
		c.out.WriteByte('\n')
	}
}

func (c *converter) write(n *yaml.Node, depth int) error {
	c.moveTo(n)
	if depth > maxDepth || c.out.Len() > jsonconf.MaxSize {
		return fmt.Errorf("line %d: the config is too large or too deep, with its aliases written out", c.line)
	}
	switch n.Kind {
	case yaml.AliasNode:
		return c.write(n.Alias, depth+1)
	case yaml.MappingNode:
		return c.object(n.Content, depth+1)
	case yaml.SequenceNode:
		return c.list(n.Content, depth+1)
	}
	c.out.WriteString(scalar(n))
	return nil
}

func (c *converter) object(keysAndValues []*yaml.Node, depth int) error {
	c.out.WriteByte('{')
	for i := 0; i < len(keysAndValues); i += 2 {
		key, value := keysAndValues[i], keysAndValues[i+1]
		switch {
		case key.Kind != yaml.ScalarNode:
			return fmt.Errorf("line %d: want text as a key", key.Line)
		case value.ShortTag() == "!!null" && value.Value == "":
			// As null, a forgotten value would turn a feature off.
			return fmt.Errorf("line %d: key %.80q has no value", key.Line, key.Value)
		case i > 0:
			c.out.WriteByte(',')
		}
		c.moveTo(key)
		c.out.WriteString(quote(key.Value) + ":")
		if err := c.write(value, depth); err != nil {
			return err
		}
	}
	return c.out.WriteByte('}')
}

func (c *converter) list(items []*yaml.Node, depth int) error {
	c.out.WriteByte('[')
	for i, item := range items {
		if i > 0 {
			c.out.WriteByte(',')
		}
		if err := c.write(item, depth); err != nil {
			return err
		}
	}
	return c.out.WriteByte(']')
}

// scalar returns a value in JSON. A number with a leading zero stays text, since
// YAML would read it as octal.
func scalar(n *yaml.Node) string {
	if n.Style != 0 {
		return quote(n.Value)
	}
	word := strings.ToLower(n.Value)
	switch word {
	case "true", "yes", "on":
		return "true"
	case "false", "no", "off":
		return "false"
	case "null", "~", "":
		return "null"
	}
	if number, err := strconv.ParseUint(word, 0, 64); err == nil && strings.HasPrefix(word, "0x") {
		return strconv.FormatUint(number, 10)
	}
	if json.Valid([]byte(word)) { // What is left of JSON's values is a number.
		return word
	}
	return quote(n.Value)
}

func quote(text string) string {
	data, _ := json.Marshal(text) // It cannot fail for a string.
	return string(data)
}
