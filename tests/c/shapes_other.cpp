// A second file with the same inline function and template.
#include "shapes.hpp"

void from_other_file()
{
    in_inline(2);
    in_template('d');
}
