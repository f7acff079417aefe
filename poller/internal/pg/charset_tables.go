package pg

import (
	"context"
	"encoding/hex"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

var singleByteEncodings = map[string]*charmap.Charmap{
	"LATIN1": charmap.ISO8859_1, "LATIN2": charmap.ISO8859_2, "LATIN3": charmap.ISO8859_3, "LATIN4": charmap.ISO8859_4, "LATIN5": charmap.ISO8859_9,
	"LATIN6": charmap.ISO8859_10, "LATIN7": charmap.ISO8859_13, "LATIN8": charmap.ISO8859_14, "LATIN9": charmap.ISO8859_15, "LATIN10": charmap.ISO8859_16,
	"ISO_8859_5": charmap.ISO8859_5, "ISO_8859_6": charmap.ISO8859_6, "ISO_8859_7": charmap.ISO8859_7, "ISO_8859_8": charmap.ISO8859_8,
	"KOI8R": charmap.KOI8R, "KOI8U": charmap.KOI8U, "WIN866": charmap.CodePage866, "WIN874": charmap.Windows874,
	"WIN1250": charmap.Windows1250, "WIN1251": charmap.Windows1251, "WIN1252": charmap.Windows1252, "WIN1253": charmap.Windows1253, "WIN1254": charmap.Windows1254,
	"WIN1255": charmap.Windows1255, "WIN1256": charmap.Windows1256, "WIN1257": charmap.Windows1257, "WIN1258": charmap.Windows1258,
}

// builtInCharacters returns nil for an encoding whose characters the server must list.
func builtInCharacters(encoding string) *characters {
	table := singleByteEncodings[encoding]
	if table == nil && encoding != sqlASCII {
		return nil
	}
	known := &characters{map[string]string{}, map[string]string{}}
	for b := utf8.RuneSelf; table != nil && b <= 0xff; b++ {
		character := table.DecodeByte(byte(b))
		switch { // Postgres differs in these.
		case b < 0xa0 && (strings.HasPrefix(encoding, "LATIN") || strings.HasPrefix(encoding, "ISO")):
			character = rune(b)
		case encoding == "KOI8U" && (b == 0xae || b == 0xbe):
			character = charmap.KOI8R.DecodeByte(byte(b))
		case character == utf8.RuneError, encoding == "WIN1255" && b == 0xca:
			continue
		}
		code := string([]byte{byte(b)})
		known.text[code], known.stored[string(character)] = string(character), code
	}
	return known
}

// charactersSQL tries every code of an EUC encoding. No library has them all, or as Postgres does.
// It lists each as "CODE TEXT" in hex, with a third word if the text converts back to that code.
const charactersSQL = `DO $$ DECLARE
	encoding name := getdatabaseencoding();
	prefixes text[] := CASE WHEN encoding = 'EUC_TW' THEN '{"",8ea1,8ea2,8ea3,8ea4,8ea5,8ea6,8ea7}' WHEN encoding LIKE 'EUC_J%' THEN '{"",8f}' ELSE '{""}' END;
	code bytea;
	utf8 bytea;
	known text[];
BEGIN
	FOR code IN SELECT decode(prefix || to_hex(last), 'hex') FROM generate_series(161, 254) last,
		(SELECT '8e' UNION ALL SELECT plane || to_hex(line) FROM unnest(prefixes) plane, generate_series(161, 254) line) prefixes (prefix)
	LOOP BEGIN
		utf8 := convert(code, encoding, 'UTF8');
		known := array_append(known, encode(code, 'hex') || ' ' || encode(utf8, 'hex'));
		IF convert(utf8, 'UTF8', encoding) = code THEN
			known[cardinality(known)] := known[cardinality(known)] || ' back';
		END IF;
	EXCEPTION WHEN data_exception THEN END; END LOOP;
	PERFORM set_config('rowferry.characters', to_json(known)::text, true);
END $$`

// LoadCharset comes before any result with a table's values. Until then the server converts an EUC encoding.
func (s *Session) LoadCharset(ctx context.Context) error {
	if err := s.Open(ctx); err != nil || s.Charset == nil || s.Charset.loaded() {
		return err
	}
	var listed []string
	if err := s.read(ctx, &listed, Query(charactersSQL), Query(`SELECT current_setting('rowferry.characters')`)); err != nil {
		return fmt.Errorf("listing the characters of the encoding %s: %w", s.Charset.name, err)
	}
	known := &characters{map[string]string{}, map[string]string{}}
	for _, entry := range listed {
		words := strings.Fields(entry)
		code, _ := hex.DecodeString(words[0]) // The server wrote both.
		text, _ := hex.DecodeString(words[1])
		if known.text[string(code)] = string(text); len(words) > 2 || known.stored[string(text)] == "" {
			known.stored[string(text)] = string(code)
		}
	}
	s.Charset.characters.Store(known)
	return nil
}
