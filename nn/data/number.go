package data

import (
	"errors"
	"strconv"
	"strings"

	"golang.org/x/text/width"
)

// marks is a set of decimal marks.
type marks uint8

const (
	point marks = 1 << iota
	comma
)

// respell reduces typographic minus signs and the characters that only ever group digits to ASCII.
var respell = strings.NewReplacer("\u2212", "-", "\u00a0", " ", "\u202f", " ", "\u2009", " ", "'", " ", "\u2019", " ")

// plainNumber rewrites cell in the syntax of strconv, if it is a number with the given decimal mark.
// That leaves out NaN, infinities and hexadecimal.
func plainNumber(cell string, mark marks) (string, bool) {
	if isDigits(cell) {
		return cell, true
	}
	decimal, groups := ".", ", "
	if mark == comma {
		decimal, groups = ",", ". "
	}
	if strings.ContainsFunc(cell, func(r rune) bool { return r > 0x7f || r == '\'' }) {
		cell = respell.Replace(width.Fold.String(cell))
	}
	mantissa := withoutSign(cell)
	if e := strings.IndexAny(mantissa, "eE"); e >= 0 {
		if !isDigits(withoutSign(mantissa[e+1:])) {
			return "", false
		}
		mantissa = mantissa[:e]
	}
	whole, fraction, _ := strings.Cut(mantissa, decimal)
	if fraction != "" && !isDigits(fraction) {
		return "", false
	}
	if !isDigits(whole) && (whole != "" || fraction == "") {
		i := strings.IndexAny(whole, groups)
		if i < 0 || !isGrouped(whole, whole[i:i+1]) {
			return "", false
		}
		cell = strings.ReplaceAll(cell, whole[i:i+1], "")
	}
	return strings.Replace(cell, ",", ".", 1), true
}

func withoutSign(s string) string {
	if s != "" && (s[0] == '-' || s[0] == '+') {
		return s[1:]
	}
	return s
}

func isDigits(s string) bool {
	for i := range len(s) {
		if s[i] < '0' || s[i] > '9' {
			return false
		}
	}
	return s != ""
}

// isGrouped accepts 1,234,567 and the Indian 12,34,567.
func isGrouped(whole, separator string) bool {
	groups := strings.Split(whole, separator)
	for i, group := range groups {
		if !isDigits(group) || len(group) > 3 || i > 0 && len(group) < 2 {
			return false
		}
	}
	return whole[0] != '0' && len(groups[len(groups)-1]) == 3
}

func isNumber(cell string) bool {
	_, withPoint := plainNumber(cell, point)
	_, withComma := plainNumber(cell, comma)
	return withPoint || withComma
}

// decimalEvidence returns the only mark with which cell is a number, if there is just one.
func decimalEvidence(cell string) (evidence marks) {
	if isDigits(cell) {
		return 0
	}
	for _, mark := range []marks{point, comma} {
		if _, ok := plainNumber(cell, mark); ok {
			evidence |= mark
		}
	}
	if evidence == point|comma {
		return 0
	}
	return evidence
}

var errNotNumber = errors.New("is not a number")

// parseNumber reads cell with any of the allowed marks, provided that they agree.
func parseNumber(cell string, allowed marks, bits int) (float64, error) {
	plain := ""
	for _, mark := range []marks{point, comma} {
		if allowed&mark == 0 {
			continue
		}
		if reading, ok := plainNumber(cell, mark); ok {
			if plain != "" && reading != plain {
				return 0, errors.New("may have a decimal mark or group thousands; use the option Decimal")
			}
			plain = reading
		}
	}
	if plain == "" {
		return 0, errNotNumber
	}
	value, err := strconv.ParseFloat(plain, bits)
	if err != nil {
		return 0, errors.New("is too large for float" + strconv.Itoa(bits))
	}
	return value, nil
}
