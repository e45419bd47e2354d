#pragma once

#include <string>
#include <vector>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace shardwright::jinja {

struct Expression {
  /// Each comment lists the operands.
  enum class Kind {
    constant,
    variable,
    list,         ///< The items.
    tuple,        ///< The items.
    dict,         ///< Keys and values in turn.
    attribute,    ///< The object.
    item,         ///< The object and the key.
    slice,        ///< The object, start, stop and step.
    call,         ///< The function, then the arguments.
    builtin,      ///< What is filtered or tested, then the arguments.
    keyword,      ///< The value of an argument with a name.
    binary,       ///< Left and right.
    comparison,   ///< Two or more, as in `a < b <= c`.
    logical_not,  ///< The operand.
    logical_and,  ///< Left and right.
    logical_or,   ///< Left and right.
    conditional,  ///< The condition, the value if true and the value if false.
  };

  Kind kind = Kind::constant;
  int line = 0;
  int height = 1;
  std::vector<Expression> operands;
  std::string name;  ///< Of a variable, attribute or keyword.
  Value constant;
  Builtin builtin = nullptr;
  Operator binary = nullptr;
  std::vector<Operator> comparisons;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Kind {
    output,        ///< {{ value }}, or plain text.
    branch,        ///< if value: body, else: otherwise
    loop,          ///< for target in value if condition: body, else: otherwise
    leave_loop,    ///< break
    next_item,     ///< continue
    assign,        ///< set target = value
    assign_block,  ///< set target | value: body
    filter_block,  ///< filter value: body
    macro,         ///< macro target(value's operands, which are keywords): body
    generation,    ///< generation: body
  };

  Kind kind = Kind::output;
  int line = 0;
  Expression target;
  Expression value;
  Expression condition{.constant = true};
  Block body;
  Block otherwise;
};

/// The variable by which a block's filters read its output. No template can spell it.
inline constexpr std::string_view kBlockOutput = "block output";

}  // namespace shardwright::jinja
