package spool

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

const (
	prefix = "PG_RELAY_SPOOL_"

	// DefaultMaxFileBytes caps one payload unless PG_RELAY_SPOOL_MAX_FILE_BYTES is set.
	DefaultMaxFileBytes = 16 << 20
)

var (
	channelVar = regexp.MustCompile(`^([A-Z0-9_]+)_(DIR|MAX_BYTES)$`)
	notInVar   = regexp.MustCompile(`[^A-Za-z0-9]`)
	// notInName matches what could leave the base or hide a directory, and the escape itself.
	notInName = regexp.MustCompile(`^\.|[/\\%\x00-\x1f\x7f]`)
)

// FromEnv reads the PG_RELAY_SPOOL_* entries of environ, as from os.Environ. A blank variable
// counts as unset. With no directory set, the Spool withholds every write.
func FromEnv(environ []string) (*Spool, error) {
	s := &Spool{maxFileBytes: DefaultMaxFileBytes, dirs: map[string]string{}, caps: map[string]int64{}}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		setting, ours := strings.CutPrefix(name, prefix)
		if value = strings.TrimSpace(value); !ours || value == "" {
			continue
		}
		if err := s.set(setting, value); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return s, nil
}

func (s *Spool) set(setting, value string) (err error) {
	switch match := channelVar.FindStringSubmatch(setting); {
	case setting == "DIR":
		s.base, err = parseDir(value)
	case setting == "MAX_BYTES":
		s.maxBytes, err = parseBytes(value)
	case setting == "MAX_FILE_BYTES":
		s.maxFileBytes, err = parseBytes(value)
	case match == nil:
		err = fmt.Errorf("not a spool setting; after %s comes DIR, MAX_BYTES, MAX_FILE_BYTES, <CHANNEL>_DIR or <CHANNEL>_MAX_BYTES, in upper case", prefix)
	case match[2] == "DIR":
		s.dirs[match[1]], err = parseDir(value)
	default:
		s.caps[match[1]], err = parseBytes(value)
	}
	return err
}

// parseDir accepts a missing directory, which the first write creates.
func parseDir(value string) (string, error) {
	if info, err := os.Stat(value); err == nil && !info.IsDir() {
		return "", fmt.Errorf("%q is not a directory; name one that the Processor may write to", value)
	}
	return filepath.Abs(value)
}

func parseBytes(value string) (int64, error) {
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%q is not a size; give a whole number of bytes above 0, such as 1048576, or unset the variable", value)
	}
	return n, nil
}

// varPart is the <CHANNEL> of a channel's variables.
func varPart(channel string) string { return strings.ToUpper(notInVar.ReplaceAllString(channel, "_")) }

// dirName maps each channel to a different single path element; an ordinary name maps to itself.
func dirName(channel string) string {
	name := notInName.ReplaceAllStringFunc(channel, func(c string) string { return fmt.Sprintf("%%%02X", c) })
	if name == "" || len(name) > 255 {
		// No escape yields "%-", so a shortened name cannot meet a whole one.
		name = fmt.Sprintf("%s%%-%x", strings.ToValidUTF8(name[:min(len(name), 180)], ""), sha256.Sum256([]byte(channel)))
	}
	return name
}
